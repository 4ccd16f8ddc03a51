// Chooses what is on screen: the token form, or the page that the address names.
import { token } from './core/api.js';
import { recordHistory } from './core/history.js';
import { locale, t } from './core/language.js';
import { painters, redraw } from './core/redraw.js';
import { caller, followCaller, may, signIn, signOut } from './core/session.js';
import { Task } from './core/task.js';
import { html, render } from './libraries.js';
import { consumerPage } from './pages/consumer.js';
import { consumersPage } from './pages/consumers.js';
import { campaignPage } from './pages/campaign.js';
import { importPage } from './pages/import.js';
import { linkPage } from './pages/link.js';
import { linksPage } from './pages/links.js';
import { livePage } from './pages/live.js';
import { overviewPage } from './pages/overview.js';
import { protectionPage } from './pages/protection.js';
import { routesPage } from './pages/routes.js';
import { servicesPage } from './pages/services.js';
import { signInView } from './pages/sign-in.js';
import { wallPage } from './pages/wall.js';
import { closeDialog } from './parts/dialog.js';
import { textOf } from './parts/forms.js';
import { shell } from './parts/shell.js';
import { loading } from './parts/states.js';

/**
 * @typedef {object} Visit
 * @property {AbortSignal} signal says when the page is left
 * @property {URLSearchParams} query
 * @property {ReturnType<typeof recordHistory>} history
 *
 * @typedef {import('./parts/shell.js').Section} Section
 */

/** @type {Map<string, [Section, (visit: Visit) => () => unknown]>} */
const PAGES = new Map([
  ['overview', ['overview', overviewPage]],
  ['routes', ['routes', routesPage]],
  ['protection', ['protection', protectionPage]],
  ['services', ['services', servicesPage]],
  ['live', ['live', livePage]],
  ['consumers', ['consumers', consumersPage]],
  ['consumer', ['consumers', consumerPage]],
  ['links', ['links', linksPage]],
  ['link', ['links', linkPage]],
  ['campaign', ['links', campaignPage]],
  ['import', ['links', importPage]],
  ['wall', ['links', wallPage]],
]);

/** @returns {Section[]} */
function sections() {
  if (may.seeGateway()) return ['overview', 'routes', 'protection', 'services', 'live', 'consumers', 'links'];
  return may.seeLinks() ? ['links'] : ['consumers'];
}

let session = new AbortController();
let visit = new AbortController();
/** @type {Visit['history']} */
let history;
/** @type {{ section: Section, view: () => unknown } | undefined} */
let page;
let isResuming = token.read() !== null;

const entering = new Task(async (/** @type {FormData} */ fields) => {
  try {
    await signIn(textOf(fields, 'token'));
  } catch (error) {
    throw token.read() ? error : new Error(t('signIn.refused'));
  } finally {
    isResuming = false;
  }
  beginSession();
});

function beginSession() {
  session.abort();
  session = new AbortController();
  // A token for links or consumers may not read the history, so for it the recording has ended before it starts.
  history = recordHistory(may.seeGateway() ? session.signal : AbortSignal.abort());
  followCaller(session.signal, beginSession);
  openPage();
}

function closePage() {
  visit.abort();
  closeDialog();
  page = undefined;
}

function openPage() {
  if (!caller) return;
  closePage();
  const [name, query] = location.hash.slice('#/'.length).split('?');
  const [section, create] = PAGES.get(name) ?? [];
  if (!section || !create || !sections().includes(section)) return location.replace(`#/${sections()[0]}`);
  visit = new AbortController();
  page = { section, view: create({ signal: visit.signal, query: new URLSearchParams(query), history }) };
  redraw();
  scrollTo(0, 0);
  document.querySelector('h1')?.focus();
}

function leave() {
  session.abort();
  closePage();
  signOut();
  redraw();
  document.querySelector('input')?.focus();
}

function view() {
  if (caller) {
    const current = page?.section ?? sections()[0];
    return shell({ caller, sections: sections(), current, onSignOut: leave }, page?.view());
  }
  return isResuming ? html`<main>${loading()}</main>` : signInView(entering);
}

painters.add(() => {
  document.documentElement.lang = locale();
  document.title = page ? `${t(`page.${page.section}`)} · Tidegate` : 'Tidegate';
  render(view(), document.body);
});
addEventListener('hashchange', openPage);
token.events.addEventListener('refused', () => {
  entering.error = new Error(t('signIn.refused'));
  leave();
});

if (isResuming) {
  const fields = new FormData();
  fields.set('token', token.read() ?? '');
  entering.run(fields);
} else {
  redraw();
}
