import { redraw } from './redraw.js';

/**
 * Work that the user starts, with how it went.
 * @template Input, Result
 */
export class Task {
  isBusy = false;
  /** @type {Result | undefined} */
  result;
  /** @type {Error | undefined} */
  error;

  /** @param {(input: Input) => Promise<Result>} work */
  constructor(work) {
    this.work = work;
  }

  /** @param {Input} input */
  async run(input) {
    if (this.isBusy) return;
    this.isBusy = true;
    this.error = undefined;
    redraw();
    try {
      this.result = await this.work(input);
    } catch (error) {
      this.result = undefined;
      this.error = /** @type {Error} */ (error);
    }
    this.isBusy = false;
    redraw();
  }
}
