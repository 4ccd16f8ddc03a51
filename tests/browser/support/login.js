// A site behind a login: a balancer, the gateways' backend, and what a signed-in browser does.
import { request as call } from 'node:http';
import { setTimeout as sleep } from 'node:timers/promises';

export const html = (response, content) =>
  response.setHeader('Content-Type', 'text/html').end(`<!doctype html>${content}`);

/** Gives each request to the next gateway. */
export function balance(gateways) {
  let turn = 0;
  return (request, response) => {
    const { method, headers } = request;
    const upstream = call(gateways[turn++ % gateways.length].url + request.url, { method, headers, agent: false });
    upstream.on('response', (answer) => answer.pipe(response.writeHead(answer.statusCode, answer.headers)));
    upstream.on('error', () => response.destroy());
    request.pipe(upstream);
  };
}

/** Its API asks the provider whose token it has been given. The headers of each request are added to `seen`. */
export const application = (userInfoUrl, seen) => async (request, response) => {
  seen.push(request.headers);
  if (!request.url.startsWith('/api/')) return html(response, `<h1>${request.headers['x-user'] ?? 'Nobody'}</h1>`);
  const user = await fetch(userInfoUrl, { headers: { Authorization: request.headers.authorization } });
  response.writeHead(user.status).end(user.ok ? (await user.json()).sub : '');
};

export const callApi = (page, method = 'GET') =>
  page.evaluate(async (method) => {
    const response = await fetch('/api/me', { method });
    return response.ok ? response.text() : response.status;
  }, method);

export async function sessionCookie(context, site) {
  const cookie = (await context.cookies(site)).find(({ name }) => name.startsWith('tidegate-session-'));
  return `${cookie.name}=${cookie.value}`;
}

/** Gives the statuses of fifty calls to the API at once, spread over the gateways. */
export async function crowdOfFifty(gateways, Cookie) {
  const visit = (_, number) => gateways[number % gateways.length].visit('/api/me', { Cookie });
  const responses = await Promise.all(Array.from({ length: 50 }, visit));
  return responses.map(({ status }) => status);
}

/** Both gateways refuse the cookie, which the other one learns a moment after the logout. */
export async function awaitEnd(gateways, Cookie) {
  for (const gateway of gateways) {
    while ((await gateway.visit('/', { Cookie })).status !== 401) await sleep(20);
  }
}
