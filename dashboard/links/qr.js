import { getFile, path, withQuery } from '../core/api.js';
import { t } from '../core/language.js';
import { Task } from '../core/task.js';
import { html } from '../libraries.js';
import { button } from '../parts/controls.js';
import { openDialog } from '../parts/dialog.js';
import { loading, problem } from '../parts/states.js';
import { download } from './download.js';

/** @param {Api.Link} link */
function showQrCode({ shortCode, shortUrl, domain }) {
  const call = (/** @type {string} */ format) => withQuery(path`links/${shortCode}/qr`, { domain, format, size: 1024 });
  const drawing = new Task(async () => URL.createObjectURL(await getFile(call('svg'))));
  const saving = new Task((/** @type {string} */ format) => download(call(format), `${shortCode}.${format}`));
  const code = (/** @type {string} */ image) =>
    html` <div class="qr">
      <img src=${image} alt=${t('qr.alt', { url: shortUrl })} />
      <code>${shortUrl}</code>
      <div class="actions">
        ${['svg', 'png'].map((format) => button(format.toUpperCase(), () => saving.run(format), { symbol: 'download' }))}
      </div>
      ${problem(saving.error?.message)}
    </div>`;
  drawing.run(undefined);
  const dialog = openDialog(t('qr.title'), () => {
    if (drawing.result) return code(drawing.result);
    return drawing.error ? problem(drawing.error.message) : loading();
  });
  dialog.addEventListener('close', () => URL.revokeObjectURL(drawing.result ?? ''));
}

/** @param {Api.Link} link */
export const qrButton = (link, look = '') =>
  button(t('qr.title'), () => showQrCode(link), { look, symbol: 'qr', about: link.shortCode });
