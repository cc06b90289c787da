// A made-up secret, and mock servers that want it.
import { execFileSync, spawn } from 'node:child_process';
import { privateNetwork } from './network.js';
import { git } from './project.js';

export const SECRET = 'ghp_made/Up+Secret0123456789abcdefghijklm';
export const HOST = 'api.example.com';
export const FLAGS = ['--network', 'web', '--secret', `TOKEN@${HOST}`];

/** A network whose HOST answers with `handler`, and `seen`: the headers of each request. */
export async function secretSite(world, handler = (request, response) => request.resume().on('end', () => response.end('ok')), names = HOST) {
  const net = (await privateNetwork(world)).trustOnHost();
  const seen = [];
  world.env.TOKEN = SECRET;
  const site = await net.site(names, (request, response) => {
    seen.push(request.headers);
    handler(request, response);
  });
  return { net, site, seen };
}

/** A handler that serves the bare repository /team/app.git by git's own backend, to whoever has SECRET. */
export function gitServer(world) {
  const [root, work] = [world.path('served'), world.path('seed')];
  world.write('seed/file', 'one\n');
  for (const args of [['init', '-q', '-b', 'main'], ['add', '.'], ['commit', '-qm', 'first'], ['clone', '-q', '--bare', '.', `${root}/team/app.git`]]) git(work, args);
  const backend = `${execFileSync('git', ['--exec-path'], { encoding: 'utf8' }).trim()}/git-http-backend`;
  const handler = async (request, response) => {
    const login = Buffer.from(request.headers.authorization?.replace(/^Basic /, '') ?? '', 'base64').toString();
    if (!login.endsWith(`:${SECRET}`)) return response.writeHead(401, { 'www-authenticate': 'Basic' }).end();
    const url = new URL(request.url, 'https://host');
    const child = spawn(backend, { env: {
      PATH: process.env.PATH, GIT_PROJECT_ROOT: root, GIT_HTTP_EXPORT_ALL: '1', REMOTE_USER: 'test', PATH_INFO: url.pathname,
      QUERY_STRING: url.search.slice(1), REQUEST_METHOD: request.method, CONTENT_TYPE: request.headers['content-type'] ?? '',
    } });
    request.pipe(child.stdin.on('error', () => {}));
    const output = Buffer.concat(await child.stdout.toArray());
    const end = output.indexOf('\r\n\r\n');
    return response.writeHead(200, output.subarray(0, end).toString().split(/\r\n|: /)).end(output.subarray(end + 4));
  };
  return { handler, tip: () => git(`${root}/team/app.git`, ['log', '-1', '--format=%s', 'main']).trim() };
}
