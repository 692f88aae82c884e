// Two clips side by side, and the choice between them.
const CHOICES = { first: 1, neither: 0.5, second: 0 };
const CHOICE_KEYS = { Digit1: "first", Digit0: "neither", Digit2: "second" };
// A second press this soon was meant for the pair before.
const LOOK_MS = 300;
const SHOWN_MS = Math.min(500, Math.max(40, 1000 / task.decision_hz));
let question = null;

function showClips({ values, sheets, steps }, step) {
  ["first", "second"].forEach((side, index) => {
    const sheet = sheets[index];
    if (!sheet) return $(`${side}-clip`).replaceChildren(valueList(values[index][step]));
    const canvas = Object.assign(element("canvas"), { width: sheet.width, height: sheet.height / steps });
    canvas.getContext("2d").drawImage(sheet, 0, -step * canvas.height);
    $(`${side}-clip`).replaceChildren(canvas);
  });
  $("clip-bar").style.width = percent((step + 1) / steps);
}

async function loopClips(mine) {
  for (let step = 0; question === mine; step = (step + 1) % mine.steps) {
    showClips(mine, step);
    await sleep(step === mine.steps - 1 ? 4 * SHOWN_MS : SHOWN_MS);
  }
  for (const sheet of mine.sheets) sheet.close();
}

async function showQuestion({ question: id, answered }) {
  $("comparing").hidden = false;
  show("comparing-note", `${answered} answered${id ? "" : " · no pair is waiting"}`);
  if (id === (question?.id ?? null)) return;
  question = null;
  $("clips").hidden = true;
  if (!id) return;
  try {
    const { values, steps, pictured } = await ask(`question?id=${id}`);
    const sheets = await Promise.all((pictured ? [0, 1] : []).map((side) => ask(`clip?id=${id}&side=${side}`)));
    question = { id, values, steps, sheets, shownAt: performance.now() };
  } catch (error) {
    if (error.status === 404) return; // another page has answered it
    throw error;
  }
  $("clips").hidden = false;
  loopClips(question);
}

async function prefer(choice) {
  const mine = question;
  if (!mine || mine.sent || performance.now() - mine.shownAt < LOOK_MS || $("online").disabled) return;
  mine.sent = true;
  mine.sent = await order("prefer", { question: mine.id, first: CHOICES[choice] });
}

for (const choice of Object.keys(CHOICES)) $(`prefer-${choice}`).onclick = singleClick(() => prefer(choice));
for (const side of ["first", "second"]) $(`${side}-clip`).onclick = singleClick(() => prefer(side));
addEventListener("keydown", (event) => {
  const choice = CHOICE_KEYS[event.code.replace("Numpad", "Digit")];
  if (choice && !(event.repeat || event.ctrlKey || event.metaKey || event.altKey)) prefer(choice);
});
document.body.classList.toggle("only-comparing", task.command === "reward");
