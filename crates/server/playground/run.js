// One request, and all that has come of it so far.

import { stream } from "./api.js";

export class Run {
  /** The text of each thinking token. `scores` has the same order, and trails it. */
  thought = [];
  scores = [];
  answer = "";
  /** "waiting", "running", and then "finished", "stopped" or "failed". */
  state = "waiting";
  tokens = 0;
  /** From sending the request: tokens can arrive in a burst, so a later start would flatter. */
  seconds = 0;
  /** From the last chunk: `early_exit` if the model thought, and `finish_reason`. */
  report = null;
  finishReason = null;
  error = null;
  onChange = () => {};

  #markers;
  #isThinking;

  /** `markers` are the token ids that open and close a thought, if the model has any. */
  constructor(request, { markers, prompt_opens_thought: isOpen, signal }) {
    this.request = request;
    this.runsTrials = signal !== "probe";
    this.#markers = markers;
    this.#isThinking = isOpen;
  }

  async start(key, signal) {
    const began = performance.now();
    const read = (chunk) => {
      chunk.choices.forEach((choice) => this.#read(choice));
      this.seconds = (performance.now() - began) / 1000;
      this.onChange();
    };
    this.state = "running";
    this.onChange();
    try {
      await stream({ ...this.request, stream: true, return_token_ids: true }, key, signal, read);
      this.state = "finished";
    } catch (error) {
      [this.state, this.error] = signal.aborted ? ["stopped", null] : ["failed", error];
    }
    this.onChange();
  }

  /** The server sends one token a chunk, with the text that it completes, which may be none. */
  #read({ delta, token_ids: ids = [], early_exit: exit, finish_reason: finishReason }) {
    this.tokens += ids.length;
    for (const id of ids) {
      if (id === this.#markers?.open) this.#isThinking = true;
      else if (id === this.#markers?.close) this.#isThinking = false;
      else if (this.#isThinking) this.thought.push("");
    }
    if (delta.reasoning) this.thought[this.thought.length - 1] += delta.reasoning;
    this.answer += delta.content ?? "";
    for (const score of exit?.scores ?? []) this.scores.push(score);
    if (finishReason) [this.finishReason, this.report] = [finishReason, exit ?? null];
  }

  get exitedEarly() {
    return ["probe", "trial"].includes(this.report?.cause);
  }

  /** Until the report comes, forced tokens look like thought: they differ in having no score. */
  get thinkingTokens() {
    const isScored = this.request.early_exit?.return_scores;
    return this.report?.position ?? (isScored ? this.scores : this.thought).length;
  }
}
