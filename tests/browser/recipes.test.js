// Runs the tutorial and every recipe as written. support/manual.js says how a page is read.
import assert from 'node:assert/strict';
import { readdirSync } from 'node:fs';
import { join } from 'node:path';
import { describe } from 'node:test';
import { newContext, press, shows } from './support/browser.js';
import { ROOT } from './support/gateway.js';
import { followPage } from './support/manual.js';
import { scenario } from './support/scenario.js';

async function open(test, url, httpCredentials) {
  const context = await newContext(test, { httpCredentials });
  // The provider's own pages ask for a font on the internet.
  await context.route(
    ({ hostname }) => hostname !== 'localhost',
    (route) => route.abort(),
  );
  const page = await context.newPage();
  await page.goto(url);
  return page;
}

async function signIn(page) {
  await page.locator('[name=login]').fill('bob');
  await page.locator('[name=password]').fill('anything');
  await page.keyboard.press('Enter');
  await press(page, 'Continue');
}

/** What each page asks its reader to do in a browser. */
const IN_BROWSER = {
  async 'docs/tutorial.md'(test, url) {
    const page = await open(test, url);
    await signIn(page);
    await shows(page.locator('body'), '2 users');
  },

  async 'docs/recipes/single-page-app.md'(test, url) {
    const page = await open(test, url);
    await signIn(page);
    await shows(page.getByRole('heading'), '7 orders');
    assert.equal(page.url(), url);
    await press(page, 'Sign out');
    await press(page, 'Yes, sign me out');
    await page.locator('[name=login]').waitFor();
  },

  async 'docs/recipes/swagger.md'(test, url) {
    const page = await open(test, url, { username: 'docs', password: 'open-sesame' });
    await page.getByRole('heading', { name: 'Users' }).waitFor();
    await page.getByLabel('Select a definition').selectOption({ label: 'orders' });
    await page.getByRole('heading', { name: 'Orders' }).waitFor();
    await page.getByText('/count').click();
    await press(page, 'Try it out');
    await press(page, 'Execute');
    await page.getByText('Orders: 7').waitFor();
  },
};

const recipes = readdirSync(join(ROOT, 'docs/recipes')).map((name) => `docs/recipes/${name}`);

describe('the manual', { concurrency: 4 }, () => {
  for (const path of ['docs/tutorial.md', ...recipes]) {
    scenario(`${path} works as written`, (test) => followPage(test, path, IN_BROWSER[path]));
  }
});
