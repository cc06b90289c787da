// The two ways to a tool: through the MCP Apps host that frames the page, or straight to /mcp.
import { toBase64 } from './bytes.js';
import { redraw } from './dom.js';

/**
 * @typedef {{ type: string, text?: string, mimeType?: string, data?: string }} Block
 * @typedef {{ content: Block[], isError?: boolean }} ToolResult
 * @typedef {(name: string, args: object) => Promise<any>} Caller Gives the result's object, with `images`.
 * @typedef {object} HostContext
 * @property {string} [theme]
 * @property {string} [displayMode]
 * @property {string[]} [availableDisplayModes]
 * @property {{ height?: number, maxHeight?: number }} [containerDimensions]
 * @property {{ variables?: Record<string, string> }} [styles]
 */

const REVISION = '2026-07-28';
const APPS_REVISION = '2026-01-26';
const INLINE_HEIGHT = 620;
const MIB = 1024 * 1024;
const CALL_TIMEOUT_MS = 600_000;
const WATCH_TIMEOUT_MS = 45_000;
const HOST_VARIABLES = ['--font-sans', '--font-mono'];
const CLIENT = { name: 'cubby-dashboard', version: document.documentElement.dataset.version };

export class ToolError extends Error {
  /** @param {string} code One of cubby's, or "unauthorized". @param {string} message */
  constructor(code, message) {
    super(message);
    this.code = code;
  }
}

/** @param {ToolResult} result */
export function unwrap(result) {
  const text = result.content.find((block) => block.type === 'text')?.text ?? '{}';
  if (!result.isError) return { ...JSON.parse(text), images: result.content.filter((block) => block.type === 'image') };
  const [, code = 'internal', message = text] = /^([a-z_]+): (.*)$/s.exec(text) ?? [];
  throw new ToolError(code, message);
}

/** @param {string} tool @param {any} args */
function timeoutFor(tool, args) {
  return tool === 'sandbox_watch' || args.action === 'read_terminal' ? WATCH_TIMEOUT_MS : CALL_TIMEOUT_MS;
}

/** Moves the token from the address bar to this tab's storage, where a reload finds it. */
function takeToken() {
  const given = new URLSearchParams(location.hash.slice(1)).get('token');
  if (given) history.replaceState(null, '', location.pathname);
  try {
    if (given) sessionStorage.setItem('token', given);
    return sessionStorage.getItem('token');
  } catch {
    return given;
  }
}

export class HttpTransport {
  downloadMax = 2048 * MIB;
  #token = takeToken();
  #serial = 0;

  constructor() {
    addEventListener('hashchange', () => (this.#token = takeToken() ?? this.#token));
  }

  /** @type {Caller} */
  call = async (name, args) => {
    if (!/^\w+$/.test(this.#token ?? '')) throw new ToolError('unauthorized', 'this address has no token');
    const _meta = {
      'io.modelcontextprotocol/protocolVersion': REVISION,
      'io.modelcontextprotocol/clientCapabilities': {},
      'io.modelcontextprotocol/clientInfo': CLIENT,
    };
    const response = await fetch('/mcp', {
      method: 'POST',
      headers: {
        Authorization: `Bearer ${this.#token}`,
        Accept: 'application/json, text/event-stream',
        'Content-Type': 'application/json',
        'MCP-Protocol-Version': REVISION,
        'Mcp-Method': 'tools/call',
        'Mcp-Name': name,
      },
      body: JSON.stringify({ jsonrpc: '2.0', id: ++this.#serial, method: 'tools/call', params: { name, arguments: args, _meta } }),
      signal: AbortSignal.timeout(timeoutFor(name, args)),
    }).catch(() => {
      throw new ToolError('unavailable', 'cubby does not answer. Is `cubby dashboard` still running?');
    });
    if (response.status === 401) throw new ToolError('unauthorized', 'this token is not valid');
    const reply = await this.#read(response);
    if (reply?.result) return unwrap(reply.result);
    throw new ToolError('unavailable', reply?.error?.message ?? `cubby answered with HTTP ${response.status}`);
  };

  /** As plain bytes, so that no browser would run it. @param {string} name @param {BlobPart[]} parts */
  async save(name, parts) {
    const href = URL.createObjectURL(new Blob(parts, { type: 'application/octet-stream' }));
    Object.assign(document.createElement('a'), { href, download: name }).click();
    setTimeout(() => URL.revokeObjectURL(href), CALL_TIMEOUT_MS);
  }

  /** @param {string} url */
  async openLink(url) {
    open(url, '_blank', 'noopener,noreferrer');
  }

  /** In a stream of events, the response is the last. @param {Response} response */
  async #read(response) {
    const body = await response.text(), type = response.headers.get('Content-Type') ?? '';
    if (type.includes('json')) return JSON.parse(body);
    return JSON.parse(body.split('\n').filter((line) => line.startsWith('data:')).at(-1)?.slice(5) ?? 'null');
  }
}

export class AppTransport {
  /** @type {HostContext} */
  context = {};
  closed = false;
  downloadMax = 64 * MIB;
  /** The result of the tool that opened the page. @type {(result: ToolResult) => void} */
  onresult = () => {};
  /** @type {Map<number, (reply: any) => void>} */
  #waiting = new Map();
  #serial = 0;
  #height = 0;
  #ready;

  constructor() {
    addEventListener('message', (event) => event.source === parent && event.data?.jsonrpc === '2.0' && this.#receive(event.data));
    this.#ready = this.#initialise();
  }

  /** @type {Caller} */
  call = async (name, args) => {
    await this.#ready;
    return unwrap(await this.#request('tools/call', { name, arguments: args }, timeoutFor(name, args)));
  };

  /** @param {string} name @param {BlobPart[]} parts */
  async save(name, parts) {
    const blob = toBase64(new Uint8Array(await new Blob(parts).arrayBuffer()));
    const resource = { uri: `file:///${encodeURIComponent(name)}`, mimeType: 'application/octet-stream', blob };
    await this.#ask('ui/download-file', { contents: [{ type: 'resource', resource }] }, 'this client did not save the file; use `cubby dashboard` or `cubby cp`');
  }

  /** @param {string} url */
  openLink(url) {
    return this.#ask('ui/open-link', { url }, 'this client did not open the link; copy it');
  }

  /** @param {string} method @param {object} params @param {string} refusal */
  async #ask(method, params, refusal) {
    const { isError } = await this.#request(method, params, CALL_TIMEOUT_MS).catch(() => ({ isError: true }));
    if (isError) throw new ToolError('denied', refusal);
  }

  async toggleFullscreen() {
    const wanted = this.context.displayMode === 'fullscreen' ? 'inline' : 'fullscreen';
    const { mode } = await this.#request('ui/request-display-mode', { mode: wanted }, WATCH_TIMEOUT_MS);
    this.#adopt({ displayMode: mode });
  }

  async #initialise() {
    const { hostContext } = await this.#request('ui/initialize', {
      appInfo: CLIENT, appCapabilities: { availableDisplayModes: ['inline', 'fullscreen'] }, protocolVersion: APPS_REVISION,
    }, WATCH_TIMEOUT_MS);
    this.#send({ method: 'ui/notifications/initialized' });
    this.#adopt(hostContext ?? {});
  }

  /** @param {object} message */
  #send(message) {
    parent.postMessage({ jsonrpc: '2.0', ...message }, '*');
  }

  /** @param {string} method @param {object} params @param {number} timeoutMs @returns {Promise<any>} */
  #request(method, params, timeoutMs) {
    const id = ++this.#serial;
    return new Promise((resolve, reject) => {
      const timer = setTimeout(() => this.#receive({ id, error: { message: 'the client does not answer' } }), timeoutMs);
      this.#waiting.set(id, ({ result, error }) => {
        clearTimeout(timer);
        this.#waiting.delete(id);
        if (error) reject(new ToolError('unavailable', `${error.message}`));
        else resolve(result);
      });
      this.#send({ id, method, params });
    });
  }

  /** @param {any} message */
  #receive(message) {
    const { id, method, params } = message;
    this.closed ||= method === 'ui/resource-teardown';
    if (!method) this.#waiting.get(id)?.(message);
    else if (method === 'ui/notifications/host-context-changed') this.#adopt(params);
    else if (method === 'ui/notifications/tool-result') this.onresult(params);
    else if (method === 'ping' || method === 'ui/resource-teardown') this.#send({ id, result: {} });
    else if (id !== undefined) this.#send({ id, error: { code: -32601, message: 'Method not found' } });
  }

  /** @param {HostContext} change */
  #adopt(change) {
    const { theme, styles, displayMode, containerDimensions: room = {} } = Object.assign(this.context, change);
    const root = document.documentElement;
    if (theme) root.dataset.theme = theme;
    for (const name of HOST_VARIABLES) root.style.setProperty(name, styles?.variables?.[name] ?? null);
    const height = displayMode === 'fullscreen' || room.height ? 0 : Math.min(INLINE_HEIGHT, room.maxHeight ?? Infinity);
    root.style.height = height ? `${height}px` : '';
    if (height && height !== this.#height) this.#send({ method: 'ui/notifications/size-changed', params: { height } });
    this.#height = height;
    redraw();
  }
}
