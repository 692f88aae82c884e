// The list of episodes, the learning curve, and playback.
const CURVE_WINDOW = 20;
const paintReplay = cameraViews($("replay"));
let episodes = [];
let chosen = null;
let timeline = [];
let playing = false;

const mayJudge = (episode) => Boolean(episode) && episode.success !== null && episode.reason !== "discarded";

function outcome({ reason, success, intervened, demonstration, return: total }) {
  if (reason === "discarded") return ["discarded", ""];
  if (success && demonstration) return ["demonstration", "cool"];
  if (success) return intervened ? ["assisted", "warm"] : ["success", "good"];
  if (["stopped", "paused"].includes(reason)) return [reason, ""];
  if (["fault", "invalid"].includes(reason)) return [reason, "bad"];
  return success === null ? [`return ${total.toFixed(1)}`, "cool"] : ["failure", "bad"];
}

// Rows are kept and only added to, so that a click or the focus is not lost to a refresh.
const rows = new Map();
function listEpisodes() {
  for (const episode of episodes) {
    if (!rows.has(episode.number)) {
      const row = Object.assign(element("tr"), { tabIndex: 0, onclick: () => choose(episode.number) });
      row.onkeydown = (event) => event.key === "Enter" && choose(episode.number);
      rows.set(episode.number, row);
      $("episodes").prepend(row);
    }
    const row = rows.get(episode.number);
    row.classList.toggle("chosen", episode.number === chosen);
    if (row.dataset.shown === JSON.stringify(episode)) continue;
    row.dataset.shown = JSON.stringify(episode);
    const [words, tone] = outcome(episode);
    const verdict = Object.assign(element("td"), { title: episode.detail });
    verdict.append(element("span", words, `pill ${tone}`));
    const cells = [
      episode.steps,
      episode.intervened ? percent(episode.intervened / episode.steps) : "–",
      episode.peak_force === null ? "–" : `${episode.peak_force.toFixed(0)} N`,
      episode.labelled ? "operator" : episode.by_classifier ? "classifier" : "–",
    ];
    row.replaceChildren(element("td", episode.number, "quiet"), verdict, ...cells.map((x) => element("td", x)));
  }
  for (const [number, row] of rows) if (number < episodes[0].number) row.remove(), rows.delete(number);
  const [last, shown] = [episodes.at(-1), episodes.find(({ number }) => number === chosen)];
  $("veto-last").disabled = !(mayJudge(last) && last.success);
  $("veto").disabled = !(mayJudge(shown) && shown.success);
  $("grant").disabled = !(mayJudge(shown) && !shown.success);
  if (last) show("browser-note", "newest first");
}

function drawCurve() {
  const counted = episodes.filter((e) => !e.demonstration && !["stopped", "paused", "discarded"].includes(e.reason));
  const rolling = (part, whole) =>
    counted.map((_, index) => {
      const recent = counted.slice(Math.max(0, index + 1 - CURVE_WINDOW), index + 1);
      const sum = (of) => recent.reduce((total, episode) => total + of(episode), 0);
      return sum(part) / sum(whole);
    });
  const successes = rolling((e) => Boolean(e.success) && !e.intervened, () => 1);
  chart($("curve"), [
    { values: rolling((e) => e.intervened, (e) => e.steps), tone: "warm" },
    { values: counted.some((e) => e.success !== null) ? successes : [], tone: "good" },
  ]);
  show("curve-note", counted.length ? `episodes ${counted[0].number} to ${counted.at(-1).number}` : "");
}

async function refreshEpisodes() {
  episodes = await ask("episodes");
  listEpisodes();
  drawCurve();
}

async function choose(number) {
  const steps = await ask(`timeline?episode=${number}`).catch((error) => notice(`No episode: ${error.message}`));
  if (!steps) return;
  [chosen, timeline] = [number, steps];
  $("playback").hidden = false;
  Object.assign($("scrub"), { max: Math.max(0, steps.length - 1), value: $("scrub").min });
  show("player-title", `Episode ${number}`);
  listEpisodes();
  await showStep();
  if (!playing) play();
}

async function showStep() {
  const [number, index] = [chosen, Number($("scrub").value)];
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
  const strip = task.cameras.length ? await ask(`picture?episode=${number}&step=${step}`) : null;
  if (number === chosen && index === Number($("scrub").value)) paintReplay(strip);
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
  if (await order("judge", { episode, success })) notice(`Episode ${episode} ${success ? "granted" : "vetoed"}`);
}

$("play").onclick = () => (playing ? (playing = false) : play());
$("scrub").oninput = () => ((playing = false), showStep());
$("veto").onclick = () => judge(chosen, false);
$("grant").onclick = () => judge(chosen, true);
$("veto-last").onclick = () => judge(episodes.at(-1).number, false);
addEventListener("resize", drawCurve);
