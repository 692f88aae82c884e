// The live view, and the loop that keeps the page fresh.
const REFRESH_MS = 100;
const paintLive = cameraViews($("cameras"));
const count = (number) => number.toLocaleString("en");

document.title = `${task.task} · robotrl`;
show("task", task.task);
show("command", task.command);

function showValues(values) {
  const list = element("dl", "", "values");
  for (const [name, numbers] of Object.entries(values)) {
    const line = element("dd");
    line.append(...numbers.map((number) => element("span", number.toFixed(3))));
    list.append(element("dt", name), line);
  }
  $("cameras").replaceChildren(list);
}

function showStatus(text, tone) {
  show("status", text[0].toUpperCase() + text.slice(1));
  $("status").className = `status ${tone}`;
}

function showSuccess({ success, success_interval: interval, success_episodes: trials, recent_return: recent }) {
  show("success-rate", success, percent);
  $("range-mark").hidden = $("range-band").hidden = success === null;
  if (success === null) return show("success-note", recent === null ? "" : `recent return ${recent.toFixed(1)}`);
  show("success-note", `last ${trials} episodes · 95% interval ${interval.map(percent).join(" to ")}`);
  $("range-mark").style.left = percent(success);
  Object.assign($("range-band").style, { left: percent(interval[0]), width: percent(interval[1] - interval[0]) });
}

function showState(state) {
  paused = state.paused;
  show("pause-label", paused ? "Resume" : "Pause");
  $("pause").querySelector("kbd").hidden = paused;
  if (state.waiting) showStatus(state.waiting, "warm");
  else if (state.steered) showStatus(steering ? "you are steering" : "another page is steering", "warm");
  else showStatus("running", "good");
  const totals = [`${count(state.steps)} steps`];
  if (state.robot_minutes !== null) totals.push(`${state.robot_minutes.toFixed(1)} robot minutes`);
  if (state.manual_resets !== null) totals.push(`${state.manual_resets} manual resets`);
  show("totals", totals.join(" · "));
  showSuccess(state);
  if (!task.cameras.length) showValues(state.values);

  const [probabilities, forces, bands] = [0, 1, 2].map((part) => state.trace.map((step) => step[part]));
  show("probability", probabilities.at(-1), percent);
  show("force", forces.at(-1), (newtons) => `${newtons.toFixed(1)} N`);
  chart($("probability-chart"), [{ values: probabilities, tone: "good" }], { bands });
  chart($("force-chart"), [{ values: forces, tone: "cool", top: Math.max(10, ...forces) }], { bands });
  show("intervened", state.intervention_share, percent);
  show("late", state.late_steps, count);
  show("weight-age", state.weight_age_s, (seconds) => `${seconds.toFixed(1)} s`);
  show("update-ratio", state.update_ratio, (ratio) => ratio.toFixed(2));
  show("stored", state.sent, (sent) => `${count(state.stored)} of ${count(sent)}`);
  $("late").className = state.late_steps ? "warm" : "";
  $("stored").className = state.sent - state.stored > 5 * task.decision_hz ? "warm" : "";
}

let [listed, pictured] = ["", -1];
while (true) {
  try {
    const state = await ask("state");
    showState(state);
    if (task.cameras.length && state.steps !== pictured) paintLive(await ask("picture"));
    if (`${state.episodes} ${state.labels}` !== listed) await refreshEpisodes();
    [listed, pictured] = [`${state.episodes} ${state.labels}`, state.steps];
    await sleep(REFRESH_MS);
  } catch {
    showStatus("no answer: the run has ended, or the link is down", "bad");
    await sleep(1000);
  }
}
