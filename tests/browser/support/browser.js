// Opens the dashboard in Chromium, and fails the test on anything that the browser complains of.
import assert from 'node:assert/strict';
import { after } from 'node:test';
import { chromium } from 'playwright-core';

const PATIENCE_MS = 30_000;

const browser = await chromium.launch({
  executablePath: process.env.CHROMIUM,
  args: ['--disable-gpu', '--disable-quic'],
});
after(() => browser.close());

/** A browser with no cookies, which ends with the test. */
export async function newContext(test, options) {
  const context = await browser.newContext(options);
  context.setDefaultTimeout(PATIENCE_MS);
  test.after(() => context.close());
  return context;
}

/**
 * `failures` matches the failed calls that the test provokes, which Chromium logs as errors.
 * With a `token` of null it stays at the sign-in form. Other options are those of a Playwright context.
 */
export async function openDashboard(test, gateway, place, { token = gateway.token, failures, ...options } = {}) {
  const context = await browser.newContext({ locale: 'en-US', timezoneId: 'Asia/Shanghai', ...options });
  context.setDefaultTimeout(PATIENCE_MS);
  const page = await context.newPage();
  const complaints = [];
  page.on('pageerror', (error) => complaints.push(error.stack));
  page.on('dialog', (dialog) => complaints.push(`a script ran: ${dialog.message()}`));
  page.on('console', (message) => {
    const isProvoked = message.text().startsWith('Failed to load resource') && failures?.test(message.text());
    if (message.type() === 'error' && !isProvoked) complaints.push(`${message.text()} ${message.location().url}`);
  });
  context.on('request', (request) => {
    const url = request.url();
    if (new URL(url).origin !== gateway.admin || url.includes(gateway.token)) complaints.push(`requested ${url}`);
  });
  await page.addInitScript(() =>
    addEventListener('securitypolicyviolation', (event) => console.error(`violates ${event.violatedDirective}`)),
  );
  test.after(async () => {
    await context.close();
    assert.deepEqual(complaints, []);
  });
  await page.goto(`${gateway.admin}/#/${place}`);
  if (token) await signIn(page, token);
  return page;
}

export async function signIn(page, token) {
  await page.getByLabel(/^(Token|令牌)$/).fill(token);
  await page.keyboard.press('Enter');
}

export const card = (page, name) => page.getByRole('region', { name, exact: true });
export const tile = (page, name) => page.getByRole('group', { name, exact: true });
export const row = (within, text) => within.getByRole('row').filter({ hasText: text });
export const press = (within, name) => within.getByRole('button', { name, exact: true }).click();
export const goTo = (page, name) => page.getByRole('link', { name, exact: true }).click();

/** Waits until an element holds every one of the texts. A failure says what the page held instead. */
export async function shows(locator, ...texts) {
  try {
    await texts.reduce((narrowed, hasText) => narrowed.filter({ hasText }), locator).waitFor();
  } catch (cause) {
    const shown = await locator.page().locator('body').innerText();
    throw new Error(`The page shows:\n${shown}`, { cause });
  }
}

export const showsFigure = (page, name, figure) =>
  tile(page, name).getByText(String(figure), { exact: true }).waitFor();

export async function fill(within, values) {
  for (const [label, value] of Object.entries(values)) await within.getByLabel(new RegExp(`^\\s*${label}`)).fill(value);
}

/** Fills in the open dialog, submits it and waits for it to close. */
export async function submit(page, name, values = {}) {
  await fill(page.getByRole('dialog'), values);
  await press(page.getByRole('dialog'), name);
  await page.locator('dialog').waitFor({ state: 'detached' });
}
