// The frame around every page.
import { t } from '../core/language.js';
import { html, nothing } from '../libraries.js';
import { button, languageButton } from './controls.js';
import { icon } from './icons.js';

/** @typedef {'overview' | 'routes' | 'protection' | 'services' | 'live' | 'consumers' | 'links'} Section */

export const brand = () => html`<span class="brand"><img src="dashboard/logo.svg" alt="" />Tidegate</span>`;

/**
 * @param {{ caller: Api.Caller, sections: Section[], current: Section, onSignOut: () => void }} frame
 * @param {unknown} page
 */
export const shell = ({ caller, sections, current, onSignOut }, page) =>
  html` <div class="shell">
    <header class="sidebar">
      ${brand()}
      <nav aria-label=${t('app.pages')}>
        ${sections.map((section) => html`<a href="#/${section}" aria-current=${section === current ? 'page' : nothing}>${icon(section)}${t(`page.${section}`)}</a>`)}
      </nav>
      <div class="account">
        <p><b>${caller.name}</b> <span class="muted">${t(`access.${caller.access}`)}</span></p>
        ${languageButton()} ${button(t('app.signOut'), onSignOut, { look: 'quiet', symbol: 'signOut' })}
      </div>
    </header>
    <main>${page}</main>
  </div>`;
