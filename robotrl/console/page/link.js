// Talking to the server. These files are joined into one module, in the order that server.py lists.
const $ = (id) => document.getElementById(id);
const headers = { Authorization: `Bearer ${new URLSearchParams(location.search).get("token")}` };
const sleep = (ms) => new Promise((wake) => setTimeout(wake, ms));

async function ask(path, options = {}) {
  const reply = await fetch(`/api/${path}`, { headers, signal: AbortSignal.timeout(5000), ...options });
  if (!reply.ok) throw new Error(await reply.text());
  return reply.headers.get("Content-Type") === "image/png" ? createImageBitmap(await reply.blob()) : reply.json();
}

let noticeTimer;
function notice(text) {
  Object.assign($("notice"), { textContent: text, hidden: false });
  clearTimeout(noticeTimer);
  noticeTimer = setTimeout(() => ($("notice").hidden = true), 3000);
}

// Resolves to whether the server took the order.
function order(type, values) {
  return ask("order", { method: "POST", body: JSON.stringify({ type, ...values }) }).then(
    () => true,
    (error) => (notice(`Not done: ${error.message}`), false),
  );
}

const task = await ask("task");
