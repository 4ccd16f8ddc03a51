// Draws a chart's lines with uPlot.
import { clock, compact, day } from '../core/format.js';
import { uPlot } from '../libraries.js';

/**
 * @typedef {object} Series
 * @property {string} label
 * @property {'teal' | 'violet' | 'amber' | 'red'} colour
 * @property {(number | null)[]} values
 * @property {(value: number | null) => string} [format] for what is not a count
 * @property {boolean} [isOnRight] it has an axis of its own
 *
 * @typedef {{ title: string, isDaily?: boolean, times: number[], series: Series[] }} Chart
 */

const DAY_SECONDS = 86_400;
const SHORTEST_LIVE_SECONDS = 60;
const WHOLE_STEPS = Array.from({ length: 12 }, (_, power) => [1, 2, 5].map((step) => step * 10 ** power)).flat();

/** @param {Chart} chart */
export const timeFormat = (chart) => (chart.isDaily ? day : clock);

/**
 * A value with a gap on each side has no line to it, so it needs its point even where the others have no room.
 * @param {import('uplot')} plot @param {number} series @param {boolean} areAllShown
 */
function lonePoints(plot, series, areAllShown) {
  if (areAllShown) return null;
  const values = plot.data[series];
  const isLone = (/** @type {number} */ at) => values[at] != null && values[at - 1] == null && values[at + 1] == null;
  return [...values.keys()].filter(isLone);
}

/** @param {Chart} chart @param {HTMLElement} box @param {(index: number | null) => void} onPoint */
export function createPlot(chart, box, onPoint) {
  const style = getComputedStyle(box);
  // Read at each drawing, so that the lines follow a change to dark.
  const colour =
    (/** @type {string} */ name, opacity = '') =>
    () =>
      style.getPropertyValue(`--${name}`) + opacity;
  const axis = { stroke: colour('muted'), gap: 10, font: `12px ${style.fontFamily}`, ticks: { show: false } };

  /** @param {Series} series @returns {import('uplot').Axis} */
  const valueAxis = ({ format, isOnRight }) => ({
    ...axis,
    scale: isOnRight ? 'right' : 'y',
    side: isOnRight ? 1 : 3,
    size: format ? 64 : 48,
    space: 40,
    ...(format ? {} : { incrs: WHOLE_STEPS }),
    grid: { show: !isOnRight, stroke: colour('line'), width: 1 },
    values: (_, ticks) => ticks.map((tick) => (format ?? compact)(tick)),
  });
  /** @param {Series} series @returns {import('uplot').Scale} */
  const valueScale = ({ format }) => ({
    range: (_, __, most) => [0, Math.max((most ?? 0) * 1.15, format ? 0.001 : 2)],
  });
  const axisOwners = [chart.series[0], ...chart.series.filter((series) => series.isOnRight)];

  /** @type {import('uplot').Options} */
  const options = {
    width: box.clientWidth,
    height: box.clientHeight,
    padding: [8, axisOwners.length > 1 ? 0 : 26, 0, 0],
    legend: { show: false },
    cursor: { y: false, drag: { x: false }, points: { size: 8 } },
    hooks: { setCursor: [({ cursor }) => onPoint(cursor.idx ?? null)] },
    scales: {
      x: {
        time: false,
        range: (_, first, last) => [
          Math.min(first, last - (chart.isDaily ? DAY_SECONDS : SHORTEST_LIVE_SECONDS)),
          last,
        ],
      },
      ...Object.fromEntries(axisOwners.map((series) => [series.isOnRight ? 'right' : 'y', valueScale(series)])),
    },
    axes: [
      {
        ...axis,
        size: 30,
        space: chart.isDaily ? 64 : 84,
        grid: { show: false },
        incrs: chart.isDaily ? [1, 2, 4, 7, 14, 30].map((days) => days * DAY_SECONDS) : [10, 15, 30, 60, 120, 300],
        values: (_, ticks) => ticks.map((tick) => timeFormat(chart)(tick)),
      },
      ...axisOwners.map(valueAxis),
    ],
    series: [
      {},
      ...chart.series.map((series, index) => ({
        scale: series.isOnRight ? 'right' : 'y',
        stroke: colour(series.colour),
        fill: index === 0 ? colour(series.colour, '1a') : undefined,
        width: 2,
        points: { fill: colour('surface'), size: 7, space: 40, width: 2, filter: lonePoints },
      })),
    ],
  };
  return new uPlot(options, [], box);
}
