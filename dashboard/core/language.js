import { en } from '../text/en.js';
import { zh } from '../text/zh.js';
import { redraw } from './redraw.js';

/** @typedef {keyof typeof en} TextKey */

const STORAGE_KEY = 'tidegate.language';
let isChinese = (localStorage.getItem(STORAGE_KEY) ?? navigator.language).startsWith('zh');

export const locale = () => (isChinese ? 'zh-CN' : 'en');

export function switchLanguage() {
  isChinese = !isChinese;
  localStorage.setItem(STORAGE_KEY, locale());
  redraw();
}

/** @param {string} key @returns {key is TextKey} */
export const hasText = (key) => key in en;

/**
 * @param {TextKey} key
 * @param {Record<string, string | number>} values for the text's `{names}`
 */
export const t = (key, values = {}) =>
  (isChinese ? zh : en)[key].replace(/{(\w+)}/g, (_, name) => String(values[name]));
