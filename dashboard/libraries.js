// The one door to the vendored code. libraries.d.ts gives it the packages' own types.
export { html, nothing, render } from './vendor/lit-html/lit-html.js';
export { repeat } from './vendor/lit-html/directives/repeat.js';
export const { uPlot } = globalThis;
