// Chromium signs in through two gateways at a real OpenID provider.
import assert from 'node:assert/strict';
import { generateKeyPairSync } from 'node:crypto';
import { test } from 'node:test';
import { setTimeout as sleep } from 'node:timers/promises';
import Provider from 'oidc-provider';
import { newContext, shows } from './support/browser.js';
import { startBackend, startGateway, startRedis } from './support/gateway.js';
import { application, awaitEnd, balance, callApi, crowdOfFifty, html, sessionCookie } from './support/login.js';

/** Signs in whoever the form names. Its refresh tokens are good for one use, and a second use revokes the grant. */
async function startProvider(t, site) {
  const state = { firstTokenLifetime: 3600, refreshes: 0, refusals: 0 };
  // Another site than the gateways', so that the browser applies its rules for cookies.
  const issuer = (await startBackend(t, (...exchange) => serve(...exchange))).replace('127.0.0.1', 'localhost');
  const provider = new Provider(issuer, {
    clients: [
      {
        client_id: 'shop',
        client_secret: 'secret',
        grant_types: ['authorization_code', 'refresh_token'],
        redirect_uris: [`${site}/login/oauth2/code/default`],
        post_logout_redirect_uris: [`${site}/bye`],
        backchannel_logout_uri: `${site}/logout/connect/back-channel/default`,
        backchannel_logout_session_required: true,
      },
    ],
    jwks: { keys: [generateKeyPairSync('rsa', { modulusLength: 2048 }).privateKey.export({ format: 'jwk' })] },
    cookies: { keys: ['only for this test'] },
    claims: { email: ['email'] },
    findAccount: (_, sub) => ({ accountId: sub, claims: () => ({ sub, email: `${sub}@example.com` }) }),
    issueRefreshToken: () => true,
    rotateRefreshToken: true,
    ttl: {
      AccessToken: ({ oidc }) => (oidc.params.code ? state.firstTokenLifetime : 3600),
      Grant: 600,
      IdToken: 600,
      Interaction: 600,
      RefreshToken: 600,
      Session: 600,
    },
    renderError: (context, error) => (context.body = JSON.stringify(error)),
    // The provider's own pages load a font from the internet.
    features: {
      devInteractions: { enabled: false },
      backchannelLogout: { enabled: true },
      rpInitiatedLogout: {
        logoutSource: (context, form) =>
          (context.body = `<!doctype html>${form}<button form="op.logoutForm" name="logout" value="yes">Leave</button>`),
        postLogoutSuccessSource: (context) => (context.body = '<!doctype html><h1>Left</h1>'),
      },
    },
  });
  provider.on('grant.success', ({ oidc }) => (state.refreshes += oidc.params.grant_type === 'refresh_token'));
  provider.on('grant.error', () => state.refusals++);
  const protocol = provider.callback();

  async function serve(request, response) {
    const url = new URL(request.url, issuer);
    if (!url.pathname.startsWith('/interaction/')) return protocol(request, response);
    const accountId = url.searchParams.get('user');
    if (!accountId) return html(response, '<form><input name="user" aria-label="User"></form>');
    const grant = new provider.Grant({ accountId, clientId: 'shop' });
    grant.addOIDCScope('openid email');
    await provider.interactionFinished(request, response, {
      login: { accountId },
      consent: { grantId: await grant.save() },
    });
  }

  return Object.assign(state, { issuer });
}

async function signIn(page, user) {
  await page.getByLabel('User').fill(user);
  await page.keyboard.press('Enter');
  await shows(page.getByRole('heading'), `${user}@example.com`);
}

test('signing in and out through two gateways', { timeout: 120_000 }, async (t) => {
  const gateways = [];
  const upstreamHeaders = [];
  const site = await startBackend(t, balance(gateways));
  const provider = await startProvider(t, site);
  const uri = await startBackend(t, application(`${provider.issuer}/me`, upstreamHeaders));
  const login = {
    'issuer-uri': provider.issuer,
    'client-id': 'shop',
    'client-secret': 'secret',
    scope: ['email'],
    'post-logout-redirect-uri': '{baseUrl}/bye',
    'claim-headers': { email: 'X-User' },
  };
  const settings = {
    redis: { host: '127.0.0.1', port: (await startRedis(t)).port, timeout: '10s' },
    routes: [
      { id: 'bye', uri, predicates: ['Path=/bye,/favicon.ico'] },
      { id: 'app', uri, predicates: ['Path=/**'], filters: [{ name: 'Login', args: login }, 'TokenRelay'] },
    ],
  };
  gateways.push(await startGateway(t, settings), await startGateway(t, settings));
  const context = await newContext(t);
  const [page, tab] = [await context.newPage(), await context.newPage()];

  await t.test('two tabs sign in at once, and each returns to its own page', async () => {
    await page.goto(`${site}/orders?page=2`);
    await tab.goto(`${site}/basket`);
    await signIn(tab, 'ann');
    await signIn(page, 'ann');
    assert.deepEqual([page.url(), tab.url()], [`${site}/orders?page=2`, `${site}/basket`]);
    assert.deepEqual([await callApi(page), await callApi(page), await callApi(tab, 'POST')], ['ann', 'ann', 'ann']);
    assert.equal(await page.evaluate('document.cookie'), '');
  });

  await t.test('a form on another port of the same host cannot write', async () => {
    const form = `<form method="post" action="${site}/api/me"><button>Send</button></form>`;
    await tab.goto(await startBackend(t, (_, response) => html(response, form)));
    await tab.getByRole('button').click();
    await shows(tab.locator('body'), 'cross_site');
  });

  await t.test('signing out ends the session here and at the provider', async () => {
    const cookie = await sessionCookie(context, site);
    await page.goto(`${site}/logout`);
    await page.getByRole('button', { name: 'Sign out' }).click();
    await page.getByRole('button', { name: 'Leave' }).waitFor();
    await awaitEnd(gateways, cookie);
    await page.getByRole('button', { name: 'Leave' }).click();
    await page.waitForURL(`${site}/bye`);
    assert.equal(await callApi(page), 401);
    await page.goto(site);
    await page.getByLabel('User').waitFor();
  });

  await t.test('fifty requests across the end of a token cause one refresh and no failure', async () => {
    provider.firstTokenLifetime = 2;
    await signIn(page, 'bob');
    const Cookie = await sessionCookie(context, site);
    await sleep(2000);
    assert.deepEqual(await crowdOfFifty(gateways, Cookie), Array(50).fill(200));
    assert.deepEqual([provider.refreshes, provider.refusals], [1, 0]);
  });

  await t.test('signing out at the provider ends the session here', async () => {
    await tab.goto(`${provider.issuer}/session/end`);
    await tab.getByRole('button', { name: 'Leave' }).click();
    await shows(tab.getByRole('heading'), 'Left');
    await awaitEnd(gateways, await sessionCookie(context, site));
    assert.equal(await callApi(page), 401);
  });

  assert.deepEqual(
    upstreamHeaders.filter(({ cookie }) => cookie),
    [],
  );
  for (const gateway of gateways) assert.doesNotMatch(gateway.output(), /code=\w|state=\w|eyJ/);
});
