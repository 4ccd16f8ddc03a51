// What needs no browser: the files as they are served, the translations and the arithmetic.
import assert from 'node:assert/strict';
import { readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { test } from 'node:test';
import { ROOT, startGateway } from './support/gateway.js';
import { scenario } from './support/scenario.js';

const read = (...path) => readFileSync(join(ROOT, ...path), 'utf8');
const FILES = readdirSync(join(ROOT, 'dashboard'), { recursive: true }).filter((name) => /\.(js|css|svg)$/.test(name));

/** Node would take a `.js` file outside this package for CommonJS. */
const load = (name) => import(`data:text/javascript,${encodeURIComponent(read('dashboard', name))}`);

async function textsIn(language) {
  const files = await Promise.all(FILES.filter((name) => name.startsWith(`text/${language}/`)).map(load));
  const entries = files.flatMap(({ texts }) => Object.entries(texts));
  const texts = Object.fromEntries(entries);
  assert.equal(Object.keys(texts).length, entries.length, 'two files have the same key');
  return texts;
}

scenario('every file is embedded, under a strict policy, and is never served stale', async (test) => {
  const { admin } = await startGateway(test);
  for (const name of ['index.html', ...FILES]) {
    const url = name === 'index.html' ? admin : `${admin}/dashboard/${name}`;
    const response = await fetch(url, { headers: { 'If-None-Match': '"of an older release"' } });
    assert.ok((await response.text()) === read('dashboard', name), `src/admin/dashboard.rs must embed ${name}`);
    const headers = Object.fromEntries(response.headers);
    assert.match(headers['content-security-policy'], /^default-src 'none'; script-src 'self';.*frame-ancestors 'none'/);
    assert.doesNotMatch(headers['content-security-policy'], /unsafe|http|\*/);
    assert.deepEqual(
      ['cache-control', 'x-content-type-options', 'x-frame-options', 'referrer-policy'].map((name) => headers[name]),
      ['no-cache', 'nosniff', 'DENY', 'no-referrer'],
    );
    assert.equal((await fetch(url, { headers: { 'If-None-Match': headers.etag } })).status, 304);
  }
});

test('the vendored files are those of the stated versions', () => {
  const pinned = JSON.parse(read('tests/browser/package.json')).devDependencies;
  for (const file of FILES.filter((name) => name.startsWith('vendor/'))) {
    const [, name, ...rest] = file.split('/');
    const original = read('tests/browser/node_modules', name, name === 'uplot' ? 'dist' : '', ...rest);
    assert.ok(read('dashboard', file) === original, file);
    assert.match(read('dashboard/vendor/README.md'), new RegExp(`${name}\` +\\| ${pinned[name]} `));
  }
});

test('English and Chinese have every text, with the same blanks', async () => {
  const [en, zh] = [await textsIn('en'), await textsIn('zh')];
  const blanks = (texts) => Object.entries(texts).map(([key, text]) => [key, text.match(/{\w+}/g)?.sort()]);
  assert.deepEqual(blanks(zh), blanks(en));
  assert.deepEqual(
    Object.keys(zh).filter((key) => !zh[key] || zh[key] === en[key]),
    [],
  );
});

test('counters become rates and percentiles, unless they went back', async () => {
  const { between, percentile, perSecond } = await load('core/traffic.js');
  const before = { requests: 10, errors: 1, refusals: 0, latency: [10, 0, 0] };
  const after = { requests: 30, errors: 5, refusals: 0, latency: [18, 8, 4] };
  const interval = between(before, after, 2);
  assert.deepEqual([perSecond(interval, 'requests'), perSecond(interval, 'errors')], [10, 2]);
  assert.deepEqual(
    [0.2, 0.5, 0.99].map((share) => percentile(interval, [1, 5], share)),
    [0.5, 3, 5],
  );
  assert.equal(percentile(between(after, after, 2), [1, 5], 0.5), null);
  assert.equal(between(after, before, 2), undefined);
});
