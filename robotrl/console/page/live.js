// The live view, and the loop that keeps the page fresh.
const REFRESH_MS = 100;
const RETRY_MS = 500;
const paintLive = cameraViews($("cameras"));
const count = (number) => number.toLocaleString("en");

document.title = `${task.task} · robotrl`;
show("task", task.task);
show("command", task.command);
$("recording").hidden = task.goal === null;
$("scores").hidden = task.goal !== null;

function showStatus(text, tone) {
  show("status", text[0].toUpperCase() + text.slice(1));
  $("status").className = `status ${tone}`;
}

function showSuccess({ recent_success: success, recent_episodes: trials, recent_return: recent }, interval) {
  show("success-rate", success, percent);
  $("range-mark").hidden = $("range-band").hidden = success === null;
  if (success === null) return show("success-note", recent === null ? "" : `recent return ${recent.toFixed(1)}`);
  show("success-note", `last ${trials} episodes · 95% interval ${interval.map(percent).join(" to ")}`);
  $("range-mark").style.left = percent(success);
  Object.assign($("range-band").style, { left: percent(interval[0]), width: percent(interval[1] - interval[0]) });
}

function showRecorded({ finished_episodes: finished, successful_episodes: good, discarded_episodes: dropped }) {
  show("recorded", `${finished} of ${task.goal}`);
  show("recorded-note", `${good} successful · ${dropped} discarded`);
  $("recorded-bar").style.width = percent(Math.min(1, finished / task.goal));
}

function showFocus({ running, focus: newest }) {
  const marking = justMarked();
  const focus = (focused = episodes.find(({ id }) => id === marking) ?? newest);
  show("step", running ? `step ${running.env_steps}${task.horizon ? ` of ${task.horizon}` : ""}` : "");
  const ended = Boolean(focus?.reason);
  for (const name of ["success", "failure", "discard"]) $(name).disabled = !focus?.steps || focus.reason === "discarded";
  show("focus-name", !focus?.steps ? "" : ended || focus.number ? nameOf(focus) : "This episode");
  const [words, tone] = ended ? outcome(focus) : ["running", ""];
  Object.assign($("focus-outcome"), { hidden: !focus?.steps, className: `pill ${tone}` });
  show("focus-outcome", words);
}

function setOnline(online) {
  $("online").disabled = !online;
  if (!online) setSteering(false);
}

function showState(state) {
  const { figures } = state;
  paused = state.paused;
  show("pause-label", paused ? "Resume" : "Pause");
  $("pause").querySelector("kbd").hidden = paused;
  setOnline(!state.farewell);
  if (state.farewell) showStatus(state.farewell, state.failed ? "bad" : "cool");
  else if (state.waiting) showStatus(state.waiting, "warm");
  else if (state.steered) showStatus(steering ? "you are steering" : "another page is steering", "warm");
  else showStatus("running", "good");
  const totals = [`${count(figures.episodes)} episodes`, `${count(figures.steps)} steps`];
  if (figures.robot_minutes !== null) totals.push(`${figures.robot_minutes.toFixed(1)} robot minutes`);
  if (figures.manual_resets !== null) totals.push(`${figures.manual_resets} manual resets`);
  if (figures.protective_stops || figures.peak_force_n !== null) totals.push(`${figures.protective_stops} protective stops`);
  if (figures.peak_force_n !== null) totals.push(`peak force ${figures.peak_force_n.toFixed(0)} N`);
  show("totals", totals.join(" · "));
  if (task.goal === null) showSuccess(figures, state.success_interval);
  else showRecorded(figures);
  showFocus(state);
  if (!task.cameras.length) $("cameras").replaceChildren(valueList(state.values));

  const [probabilities, forces, bands] = [0, 1, 2].map((part) => state.trace.map((step) => step[part]));
  show("probability", probabilities.at(-1), percent);
  show("force", forces.at(-1), (newtons) => `${newtons.toFixed(1)} N`);
  chart($("probability-chart"), [{ values: probabilities, tone: "good" }], { bands });
  chart($("force-chart"), [{ values: forces, tone: "cool", top: Math.max(10, ...forces) }], { bands });
  show("takeovers", figures.takeovers, count);
  show("corrections", figures.corrections, count);
  show("intervened", state.intervention_share, percent);
  show("late", figures.late_steps, count);
  show("weight-age", state.weight_age_s, (seconds) => `${seconds.toFixed(1)} s`);
  show("update-ratio", state.update_ratio, (ratio) => ratio.toFixed(2));
  show("stored", state.sent, (sent) => `${count(state.stored)} of ${count(sent)}`);
  $("late").className = figures.late_steps ? "warm" : "";
  $("stored").className = state.sent - state.stored > 5 * task.decision_hz ? "warm" : "";
}

let [listed, pictured, over] = [-1, -1, false];
while (true) {
  try {
    const state = await ask(`state?revision=${listed}`);
    if (state.episodes) showEpisodes(state.episodes);
    showState(state);
    if (state.comparing) await showQuestion(state.comparing);
    [listed, over] = [state.figures.revision, Boolean(state.farewell)];
    if (task.cameras.length && state.seen_at !== pictured) paintLive(await ask("picture"));
    pictured = state.seen_at;
    await sleep(REFRESH_MS);
  } catch (error) {
    setOnline(false);
    if (!over) showStatus(error.status === 500 ? `the console failed: ${error.message}` : "no answer: waiting for the run to come back", "bad");
    await sleep(RETRY_MS);
    await followRestart().catch(() => {});
  }
}
