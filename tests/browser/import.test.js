import assert from 'node:assert/strict';
import { mkdtempSync, readFileSync, rmSync, utimesSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { card, goTo, openDashboard, press, row, shows, showsFigure, submit } from './support/browser.js';
import { LINKS, startGateway, TOKENS } from './support/gateway.js';
import { scenario } from './support/scenario.js';
import { startPostgres } from './support/servers.js';

const BAD_ROWS = [3, 100, 1001, 2500, 4000, 5001];

const choose = (page, name, content) =>
  page.getByLabel('File', { exact: true }).setInputFiles({ name, mimeType: 'text/csv', buffer: Buffer.from(content) });
const useOf = (page, column) => page.getByRole('combobox', { name: column, exact: true });

async function downloadResult(page) {
  const [download] = await Promise.all([page.waitForEvent('download'), press(page, 'Download short URLs')]);
  return readFileSync(await download.path(), 'utf8');
}

const cellsOf = (csv) =>
  csv
    .trim()
    .split('\n')
    .slice(1)
    .map((line) => line.split(','));
const pathOf = (cells) => new URL(cells[4]).pathname;

async function walk(test, settings) {
  const gateway = await startGateway(test, { ...LINKS, ...settings });
  const page = await openDashboard(test, gateway, 'links', { token: TOKENS.marketer });
  const recipients = Array.from({ length: 5000 }, (_, index) => {
    const scheme = BAD_ROWS.includes(index + 2) ? 'htps' : 'https';
    return `Person ${index},+49151${1_000_000 + index},SAVE10,${scheme}://example.com/offer`;
  });
  await goTo(page, 'Import');
  await choose(page, 'recipients.csv', ['Name,Phone,Code,URL', ...recipients].join('\n'));
  await shows(row(page, 'Person 2'), 'An earlier row has the code SAVE10');
  await useOf(page, 'Code').selectOption('Not used');
  await shows(row(page, 'Person 2'), 'New link');
  await page.getByLabel('Tag for every link').fill('spring');
  assert.deepEqual((await gateway.api('GET', 'links')).links, []);
  await press(page, 'Import');
  await page.getByRole('progressbar').waitFor();
  await showsFigure(page, 'Imported', '4,994');
  const listed = await card(page, 'Result of recipients.csv').locator('td:first-child').allTextContents();
  assert.deepEqual(listed.map(Number), BAD_ROWS);
  const result = await downloadResult(page);
  const first = cellsOf(result);
  assert.deepEqual(
    first.map((cells) => cells.slice(0, 4).join()),
    recipients,
  );
  assert.deepEqual(
    first.flatMap((cells, index) => (!cells[4] && cells[5] ? [index + 2] : [])),
    BAD_ROWS,
  );

  await page.reload();
  await row(page, 'recipients.csv').waitFor();
  await choose(page, 'recipients-links.csv', result.replaceAll('htps:', 'https:'));
  await shows(row(page, 'Person 2'), 'Already there');
  await press(page, 'Import');
  await showsFigure(page, 'Imported', 6);
  await showsFigure(page, 'Already there', '4,994');
  const second = cellsOf(await downloadResult(page));
  assert.equal(new Set(second.map(pathOf)).size, 5000);
  assert.ok(first.every((cells, index) => !cells[4] || cells[4] === second[index][4]));
  assert.equal((await gateway.visit(pathOf(second[0]))).headers.get('location'), 'https://example.com/offer');

  await press(page, 'Undo: recipients.csv');
  await shows(page.getByRole('dialog'), 'Links to delete: 4,993', '1 visited', 'A later import under this tag');
  await submit(page, 'Undo');
  await shows(row(card(page, 'Latest imports'), 'recipients.csv'), 'Undone, 1 kept');
  const statuses = await Promise.all([0, 1, 2].map((index) => gateway.statuses(1, pathOf(second[index]))));
  assert.deepEqual(statuses.flat(), [302, 302, 404]);
  assert.equal((await gateway.api('GET', 'links')).links.length, 7);
}

scenario('5,000 recipients get their short URLs, six are mended, and the import is undone', (test) => walk(test));

scenario('the same on PostgreSQL', async (test) => walk(test, { database: (await startPostgres(test)).url }));

scenario('a file in another encoding, one mended on disk, and a code with a slash', async (test) => {
  const routes = [{ ...LINKS.routes[0], predicates: ['Path=/s/{*code}'] }];
  const gateway = await startGateway(test, { ...LINKS, routes });
  const page = await openDashboard(test, gateway, 'import', { failures: /400|ERR_UPLOAD_FILE_CHANGED/ });
  const folder = mkdtempSync(join(tmpdir(), 'tidegate-sheet-'));
  test.after(() => rmSync(folder, { recursive: true }));
  const file = join(folder, 'old.csv');
  const save = (url) => writeFileSync(file, `Résumé,code,url\nx,Docs/Café,${url}\n`, 'latin1');
  save('example.com');
  utimesSync(file, 0, 1);
  await page.getByLabel('File', { exact: true }).setInputFiles(file);
  await shows(page.getByRole('alert'), 'not in this encoding');
  await page.getByLabel('Encoding').selectOption('windows-1252');
  await row(page, 'Docs/Café').waitFor();

  save('https://example.com/');
  await press(page, 'Import');
  await shows(page.getByRole('alert'), 'Choose the file again');
  await page.getByLabel('File', { exact: true }).setInputFiles(file);
  await shows(row(page, 'Docs/Café'), 'New link');
  await page.getByLabel('These codes work in any letter case').check();
  await page.getByText('More options').click();
  await page.getByLabel('Only check the file').check();
  await press(page, 'Import');
  await showsFigure(page, 'Would be imported', 1);
  assert.deepEqual((await gateway.api('GET', 'links')).links, []);
  await page.getByLabel('Only check the file').uncheck();
  await press(page, 'Import');
  await showsFigure(page, 'Imported', 1);

  assert.equal((await gateway.visit('/s/DOCS/CAFÉ')).status, 302);
  await goTo(page, 'All links');
  await page.getByRole('link', { name: /go.example.com\/s\/docs/ }).click();
  await showsFigure(page, 'Visits (PV)', 1);
});
