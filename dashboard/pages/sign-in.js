import { t } from '../core/language.js';
import { html } from '../libraries.js';
import { languageButton } from '../parts/controls.js';
import { field, form } from '../parts/forms.js';
import { brand } from '../parts/shell.js';

/** @param {import('../core/task.js').Task<FormData, void>} entering */
export const signInView = (entering) =>
  html` <main class="sign-in">
    ${brand()}
    <div class="card">
      <h1>${t('signIn.title')}</h1>
      ${form(entering, { submit: t('signIn.submit') }, field(t('signIn.token'), 'token', { type: 'password', required: true, isFirst: true }))}
      <p class="muted">${t('signIn.where')}</p>
      <pre>cat data/admin-token</pre>
    </div>
    ${languageButton()}
  </main>`;
