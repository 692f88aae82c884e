// The list of episodes, the learning curve, and playback.
const CURVE_WINDOW = 20;
const paintReplay = cameraViews($("replay"));
let episodes = [];
let chosen = null;
let timeline = [];
let playing = false;

const nameOf = ({ number }) => (number === null ? "The newest episode" : `Episode ${number}`);

function outcome({ reason, success, intervened, demonstration, return: total }) {
  if (reason === "discarded") return ["discarded", ""];
  if (success && demonstration) return ["demonstration", "cool"];
  if (success) return intervened ? ["assisted", "warm"] : ["success", "good"];
  if (["stopped", "paused"].includes(reason)) return [reason, ""];
  if (["fault", "invalid", "protective_stop"].includes(reason)) return [reason.replace("_", " "), "bad"];
  return success === null ? [`return ${total.toFixed(1)}`, "cool"] : ["failure", "bad"];
}

// Rows are kept and only added to, so that a click or the focus is not lost to a refresh.
const rows = new Map();
function listEpisodes() {
  const listed = new Set(episodes.map(({ id }) => id));
  for (const [id, row] of rows) if (!listed.has(id)) row.remove(), rows.delete(id);
  let older = null;
  for (const episode of episodes) {
    if (!rows.has(episode.id)) {
      const row = Object.assign(element("tr"), { tabIndex: 0, onclick: () => choose(episode.id) });
      row.onkeydown = (event) => event.key === "Enter" && choose(episode.id);
      rows.set(episode.id, row);
      $("episodes").insertBefore(row, older);
    }
    const row = (older = rows.get(episode.id));
    row.classList.toggle("chosen", episode.id === chosen);
    if (row.dataset.shown === JSON.stringify(episode)) continue;
    row.dataset.shown = JSON.stringify(episode);
    const [words, tone] = outcome(episode);
    const verdict = Object.assign(element("td"), { title: episode.detail });
    verdict.append(element("span", words, `pill ${tone}`));
    if (episode.suspect && !episode.labelled) {
      const title = "It scores high, and looks unlike any success. Watch it, and veto or grant it.";
      verdict.append(" ", Object.assign(element("span", "suspect", "pill warm"), { title }));
    }
    const cells = [
      episode.steps,
      episode.intervened ? percent(episode.intervened / episode.steps) : "–",
      episode.peak_force === null ? "–" : `${episode.peak_force.toFixed(0)} N`,
      episode.labelled ? "operator" : episode.by_classifier ? "classifier" : "–",
    ];
    row.replaceChildren(element("td", episode.number ?? "…", "quiet"), verdict, ...cells.map((x) => element("td", x)));
  }
  const [last, shown] = [episodes.at(-1), chosenEpisode()];
  const kept = Boolean(shown) && shown.reason !== "discarded";
  $("veto-last").disabled = !last?.success || last.reason === "discarded";
  // A learned reward may have paid for an episode that is no success, and a grant vouches for one that is.
  const open = kept && task.learned_reward && !shown.labelled;
  $("veto").disabled = !kept || !(shown.success || open);
  $("grant").disabled = !kept || Boolean(shown.success && !open);
  $("drop").disabled = !shown;
  show("drop", shown && !kept ? "Restore" : "Discard");
  if (shown) show("player-title", nameOf(shown));
  if (last) show("browser-note", "newest first");
}

const chosenEpisode = () => episodes.find(({ id }) => id === chosen);

function drawCurve() {
  const counted = episodes.filter((e) => e.counts && !e.demonstration && e.number !== null);
  const rolling = (part, whole) =>
    counted.map((_, index) => {
      const recent = counted.slice(Math.max(0, index + 1 - CURVE_WINDOW), index + 1);
      const sum = (of) => recent.reduce((total, episode) => total + of(episode), 0);
      return sum(part) / sum(whole);
    });
  const successes = rolling((e) => e.autonomous, () => 1);
  chart($("curve"), [
    { values: rolling((e) => e.intervened, (e) => e.steps), tone: "warm" },
    { values: counted.some((e) => e.success !== null) ? successes : [], tone: "good" },
  ]);
  show("curve-note", counted.length ? `episodes ${counted[0].number} to ${counted.at(-1).number}` : "");
}

function showEpisodes(newest) {
  episodes = newest;
  listEpisodes();
  drawCurve();
}

async function choose(id) {
  const steps = await ask(`timeline?episode=${id}`).catch((error) => notice(`No episode: ${error.message}`));
  if (!steps) return;
  [chosen, timeline] = [id, steps];
  $("playback").hidden = false;
  Object.assign($("scrub"), { max: Math.max(0, steps.length - 1), value: $("scrub").min });
  listEpisodes();
  await showStep();
  if (!playing) play();
}

async function showStep() {
  const [id, index] = [chosen, Number($("scrub").value)];
  const rewards = timeline.map((step) => step.probability ?? step.reward);
  const forces = timeline.map((step) => step.force);
  const lines = [
    { values: forces, tone: "cool", top: Math.max(10, ...forces) },
    { values: rewards, tone: "good", top: Math.max(1, ...rewards), bottom: Math.min(0, ...rewards) },
  ];
  chart($("timeline"), lines, { bands: timeline.map((step) => step.intervened), cursor: index });
  const step = timeline[index]?.step;
  $("replay").hidden = step === undefined;
  if (step === undefined) return show("player-note", "no longer in memory: the learner's console has it");
  show("player-note", `step ${step} of ${timeline.at(-1).step}`);
  const strip = task.cameras.length ? await ask(`picture?episode=${id}&step=${step}`) : null;
  if (id === chosen && index === Number($("scrub").value)) paintReplay(strip);
}

let playbacks = 0;
async function play() {
  const [mine, scrub] = [++playbacks, $("scrub")];
  playing = true;
  show("play", "Stop");
  if (scrub.value === scrub.max) scrub.value = 0;
  try {
    while (playing && mine === playbacks && scrub.value !== scrub.max) {
      scrub.stepUp();
      await Promise.all([showStep(), sleep(1000 / task.decision_hz)]);
    }
  } catch (error) {
    notice(`Playback stopped: ${error.message}`);
  } finally {
    if (mine === playbacks) (playing = false), show("play", "Play");
  }
}

async function judge(episode, success) {
  if (await order("judge", { episode: episode.id, success })) notice(`${nameOf(episode)} ${success ? "granted" : "vetoed"}`);
}

async function discard(episode) {
  const discarded = episode.reason !== "discarded";
  if (await order("discard", { episode: episode.id, discarded })) notice(`${nameOf(episode)} ${discarded ? "discarded" : "restored"}`);
}

$("play").onclick = () => (playing ? (playing = false) : play());
$("scrub").oninput = () => ((playing = false), showStep());
$("veto").onclick = () => judge(chosenEpisode(), false);
$("grant").onclick = () => judge(chosenEpisode(), true);
$("drop").onclick = singleClick(() => discard(chosenEpisode()));
$("veto-last").onclick = singleClick(() => judge(episodes.at(-1), false));
addEventListener("resize", drawCurve);
