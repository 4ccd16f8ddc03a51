import assert from 'node:assert/strict';
import { readFileSync } from 'node:fs';
import { card, fill, goTo, openDashboard, press, row, shows, showsFigure, submit } from './support/browser.js';
import { route, startGateway, TOKENS } from './support/gateway.js';
import { scenario } from './support/scenario.js';

const SETTINGS = {
  routes: [route('api', ['ApiKey', { name: 'Quota', args: { limit: 6, period: 'month', cost: 2 } }])],
};

scenario('a billing token signs a consumer up, sees its usage, and revokes its key', async (test) => {
  const gateway = await startGateway(test, SETTINGS);
  const page = await openDashboard(test, gateway, 'overview', { token: TOKENS.billing, failures: /400/ });
  await page.getByText('There are no consumers yet.').waitFor();
  assert.deepEqual(await page.getByRole('navigation').getByRole('link').allInnerTexts(), ['Consumers']);

  await press(page, 'New consumer');
  await fill(page, { Name: '..', Plan: 'pro', Claims: '{"tenant": "<b>7</b>"}' });
  await press(page, 'Create consumer');
  await shows(page.getByRole('alert'), 'Name: ', 'another name');
  await submit(page, 'Create consumer', { Name: 'Acme/EU #1' });
  await shows(page.getByRole('main'), 'Acme/EU #1', 'Plan: pro', 'tenant: <b>7</b>');

  await press(page, 'New key');
  await press(page, 'Issue key');
  const key = await page.getByRole('dialog').getByRole('textbox', { name: 'Key' }).inputValue();
  await page.keyboard.press('Escape');
  const headers = { 'X-Api-Key': key };
  assert.deepEqual(await gateway.statuses(4, '/api/', headers), [200, 200, 200, 429]);
  await showsFigure(page, 'Admitted', 3);
  await shows(row(card(page, 'By route'), 'api'), /3\s*1\s*6/);
  await card(page, 'By day').getByRole('img').waitFor();
  await card(page, 'Cost').getByRole('img').waitFor();
  assert.ok(!(await page.content()).includes(key));

  await press(page, 'Export usage');
  const [download] = await Promise.all([page.waitForEvent('download'), submit(page, 'Download CSV')]);
  assert.match(readFileSync(await download.path(), 'utf8'), /\nAcme\/EU #1,3,1,6\n$/);
  await press(page, 'Last month');
  await showsFigure(page, 'Admitted', 0);
  assert.equal(await card(page, 'Cost').count(), 0);

  await press(page, 'Edit');
  await submit(page, 'Save', { Plan: 'free' });
  await shows(page.getByRole('main'), 'Plan: free', 'tenant: <b>7</b>');
  await press(page, `Set expiry: ${key.slice(0, 9)}…`);
  await submit(page, 'Save', { Expires: '2099-01-31T14:00' });
  await shows(card(page, 'Keys'), '2099');
  await press(page, `Set expiry: ${key.slice(0, 9)}…`);
  assert.equal(await page.getByRole('dialog').getByLabel('Expires').inputValue(), '2099-01-31T14:00');
  await submit(page, 'Save');
  await press(page, `Revoke: ${key.slice(0, 9)}…`);
  await submit(page, 'Revoke');
  assert.deepEqual(await gateway.statuses(1, '/api/', headers), [401]);
});

scenario('imported consumers are searched and paged, and a read-only token changes none', async (test) => {
  const gateway = await startGateway(test, SETTINGS);
  const page = await openDashboard(test, gateway, 'consumers');
  const lines = Array.from({ length: 60 }, (_, index) => `c${100 + index},key-number-${index}`);
  const buffer = Buffer.from(['consumer,key', ...lines, 'bad,short'].join('\n'));
  await press(page, 'Import keys');
  await page.getByLabel('File').setInputFiles({ name: 'keys.csv', mimeType: 'text/csv', buffer });
  await press(page.getByRole('dialog'), 'Import keys');
  await showsFigure(page, 'Imported', 60);
  await shows(row(page.getByRole('dialog'), '62'), '8 to 512');

  const viewer = await openDashboard(test, gateway, 'consumers', { token: TOKENS.viewer });
  await press(viewer, 'Next');
  await shows(card(viewer, 'All consumers'), 'c159', '51–60 of 60');
  await viewer.getByRole('searchbox').fill('C107');
  await goTo(viewer, 'c107');
  await shows(card(viewer, 'Keys'), 'ke…');
  assert.equal(await viewer.getByRole('button', { name: /New key|Revoke|Edit|Delete/ }).count(), 0);
});
