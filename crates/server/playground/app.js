// The controls and the conversation.

import { fetchSettings } from "./api.js";
import { comparison } from "./comparison.js";
import { element, follow, fromTemplate, nextFrame, oncePerFrame } from "./dom.js";
import { Reply } from "./reply.js";
import { votesNeeded } from "./rule.js";
import { Run } from "./run.js";

const TITLES = { on: "With the exit", observe: "Without the exit", off: "Without the probe" };
const RETRY_MS = 2000;

const byId = (id) => document.getElementById(id);
const form = byId("form");
const controls = form.elements;
const key = () => controls.key.value.trim();
const number = (input) => (input.value === "" ? undefined : input.valueAsNumber);
const rule = () => ({ threshold: number(controls.threshold), window: number(controls.window) });

/** What the server says of its model; null until it has answered. */
let server = null;
const canExit = () => server.has_probe || server.signal === "trial";
let messages = [];
let replies = [];
/** Stops the turn that is running, if one is. */
let running = null;

async function connect() {
  try {
    const settings = await fetchSettings(key());
    byId("notice").textContent = "";
    if (!server) welcome((server = settings));
  } catch (error) {
    byId("notice").textContent = error.message;
    if (error.mayPass) setTimeout(connect, RETRY_MS);
    if (error.needsKey && !key()) {
      byId("settings").showPopover();
      controls.key.focus();
    }
  }
}

function welcome({ model, note, examples, has_probe: hasProbe, signal, mode, threshold, window }) {
  const lack = `This model is served with no probe, so there are no scores${canExit() ? "" : " and no early exit"}.`;
  byId("model").textContent = model;
  byId("note").textContent = hasProbe ? note : `${note}\n${lack}`.trim();
  const button = (text) => element("button", { textContent: text, onclick: () => submit(text) });
  byId("examples").replaceChildren(...examples.map(button));
  controls.exit.disabled = !canExit();
  for (const name of ["slider", "threshold", "window"]) controls[name].disabled = signal === "trial";
  controls.mode.value = canExit() ? mode : "off";
  controls.threshold.value = Number(threshold.toPrecision(7));
  controls.window.value = window;
  controls.send.disabled = false;
  showRule();
}

function showRule() {
  if (!controls.threshold.validity.valid || !controls.window.validity.valid) return;
  const { threshold, window } = rule();
  controls.slider.value = threshold;
  const votes = `${votesNeeded(window)} of the last ${window} scores pass ${threshold}`;
  const trial = `a trial answer passes ${Number(server?.confidence.toPrecision(7))}`;
  const when = { probe: votes, trial, both: `${votes}, and then ${trial}` }[server?.signal ?? "probe"];
  byId("rule").textContent = `Exits when ${when}`;
  replies.forEach((reply) => reply.tryRule(rule()));
}

/** The replies that a question gets: one, or two to compare. */
function prepare(question) {
  const system = controls.system.value.trim();
  const request = {
    model: server.model,
    messages: [...(system ? [{ role: "system", content: system }] : []), ...messages, question],
    seed: number(controls.seed) ?? Math.floor(Math.random() * 1e6),
    temperature: number(controls.temperature),
    max_tokens: number(controls.limit),
  };
  const modes = controls.mode.value === "compare" ? ["on", "observe"] : [controls.mode.value];
  return modes.map((mode) => {
    const exit = mode === "off" ? { mode } : { mode, ...rule(), return_scores: server.has_probe };
    const run = new Run({ ...request, early_exit: exit }, server);
    return new Reply(canExit() ? TITLES[mode] : server.model, run, key() !== "");
  });
}

async function ask(text) {
  const question = { role: "user", content: text };
  const fresh = prepare(question);
  const runs = fresh.map((reply) => reply.run);
  const turn = byId("turns").appendChild(fromTemplate("turn"));
  turn.querySelector(".question").textContent = text;
  turn.querySelector(".replies").append(...fresh.map((reply) => reply.card));
  turn.scrollIntoView({ block: "end" });
  replies.push(...fresh);

  // "New chat" replaces the list, so a turn that it stops adds nothing to the next conversation.
  const conversation = messages;
  // Drawing the new cards is no part of the first run's time.
  await nextFrame();
  // One after the other, so that neither run's time includes work for the other.
  for (const run of runs) await run.start(key(), running.signal);

  const [first, second] = runs;
  if (first.answer) conversation.push(question, { role: "assistant", content: first.answer });
  if (first.error && !controls.prompt.value) controls.prompt.value = text;
  if (second && runs.every((run) => run.state === "finished")) {
    turn.append(comparison(first, second));
    fresh[0].extent = second.scores.length;
    fresh[0].redraw();
    nextFrame().then(() => fresh[1].revealCut());
  }
  byId("announcement").textContent = `${fresh[0].status}. ${first.error?.message ?? first.answer}`;
}

async function submit(text) {
  if (running || !server || !text.trim()) return;
  if (byId("settings").querySelector(":invalid")) byId("settings").showPopover();
  if (!form.reportValidity()) return;
  if (text === controls.prompt.value) controls.prompt.value = "";
  controls.prompt.focus();
  running = new AbortController();
  controls.send.textContent = "Stop";
  try {
    await ask(text);
  } finally {
    running = null;
    controls.send.textContent = "Send";
  }
}

controls.send.addEventListener("click", () => (running ? running.abort() : submit(controls.prompt.value)));
controls.prompt.addEventListener("keydown", (event) => {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  submit(controls.prompt.value);
});
document.addEventListener("keydown", ({ key }) => {
  if (key === "Escape" && !byId("settings").matches(":popover-open")) running?.abort();
});

const showRuleSoon = oncePerFrame(showRule);
controls.slider.addEventListener("input", () => {
  controls.threshold.value = controls.slider.value;
  showRuleSoon();
});
controls.threshold.addEventListener("input", showRuleSoon);
controls.window.addEventListener("input", showRuleSoon);
controls.key.addEventListener("change", connect);

byId("clear").addEventListener("click", () => {
  running?.abort();
  [messages, replies] = [[], []];
  byId("turns").replaceChildren();
  controls.prompt.focus();
});

follow(document.querySelector("main"), byId("turns"));
connect();
