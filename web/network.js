// What a sandbox may reach, what it has asked for and reached, and its published ports.
import { NETWORK_NAMES, hostFields, networkChoices, perform, reachOf } from './actions.js';
import { agree, ask, complain, toast } from './dialog.js';
import { h } from './dom.js';
import { formatAge, splitWords, visible } from './format.js';
import { act, commandLine, refresh, state, transport } from './state.js';
import { badge, bound, button, field, loading, section, select } from './widgets.js';

/** @type {Record<string, string>} */
const OUTCOME_TONES = { reached: 'good', refused: 'bad', unreachable: 'warn' };

/** @param {import('./state.js').Host} row */
function hostView({ host, port, outcome, reason, count, age_ms }) {
  return h('li', {}, h('div.row', {},
    h('span.verdict', {}, badge(outcome, OUTCOME_TONES[outcome])),
    h('span.name', {},
      h('span.mono', {}, visible(host) || 'an invalid name', h('span.muted', {}, port ? `:${port}` : '')),
      reason && h('span.detail', {}, visible(reason))),
    h('span.figure', {}, `\u00d7${count}`),
    h('span.figure.optional', {}, `${formatAge(age_ms)} ago`)));
}

export class NetworkPane {
  /** @param {string} id */
  constructor(id) {
    this.id = id;
  }

  /** Only what the person changes is sent. @param {import('./state.js').Box} box */
  #askToChange({ network = 'none', policy }) {
    const before = policy?.hosts.join(' ') ?? '', form = { network, hosts: before };
    const hosts = () => (form.network === 'web' && splitWords(form.hosts).join(' ') !== before ? splitWords(form.hosts) : undefined);
    const opensRegistries = () => policy?.downloads_only && hosts()?.some((host) => !policy.hosts.includes(host));
    ask({
      title: `Network of ${this.id}`, verb: 'Apply',
      body: () => [
        field('Network', select(bound(form, 'network'), networkChoices(network))),
        ...hostFields(form, policy),
        h('p.hint', {}, 'Connections that are no longer allowed are cut.', opensRegistries() && ' A package registry that you add, or cover with *, also takes uploads.'),
      ],
      run: async () => (hosts() || form.network !== network) &&
        perform('sandbox_network', { sandbox_id: this.id, network: form.network, allow_hosts: hosts() }, 'Changed the network'),
    });
  }

  /** @param {string} action @param {object} args @param {string} done */
  async #perform(action, args, done) {
    await act(action, this.id, args);
    await refresh();
    toast(done);
  }

  /** The rows move as requests come, so the dialog names the host again. @param {import('./state.js').Box} box @param {string} host */
  #askToAllow({ project, policy }, host) {
    ask({
      title: `Let ${this.id} reach ${visible(host)}?`, verb: 'Allow',
      body: () => [
        h('p', {}, `It can then send anything there${project ? ", your project's files included" : ' that it can read'}.`),
        h('p.outcome', {}, `It will reach ${reachOf('web', [...policy?.hosts ?? [], host])}.`),
      ],
      run: () => this.#perform('answer', { host, allow: true }, `Allowed ${visible(host)}`),
    });
  }

  #askToPublish() {
    const form = { port: '' };
    ask({
      title: 'Publish a port', verb: 'Publish',
      body: () => [field('Port', h('input', { ...bound(form, 'port', agree), inputmode: 'numeric', placeholder: '8000' })),
        h('p.hint', {}, 'Only your own programs on this machine can open it.')],
      ready: () => /^\d+$/.test(form.port.trim()),
      run: () => perform('sandbox_publish', { sandbox_id: this.id, port: Number(form.port) }, `Published port ${form.port}`),
    });
  }

  /** @param {import('./state.js').Box} box */
  #awaitingView(box) {
    return !!box.awaiting?.length && section('Waiting for you', h('ul.rows', {}, box.awaiting.map((host) => h('li', { key: host },
      h('div.row', {}, h('span.name.mono', {}, visible(host))),
      state.server?.operator ? [
        button('Allow', () => this.#askToAllow(box, host), { look: 'small', name: `Allow ${visible(host)}` }),
        button('Refuse', () => this.#perform('answer', { host }, `Refused ${visible(host)}`).catch(complain), { look: 'small', name: `Refuse ${visible(host)}` }),
      ] : h('code', {}, visible(commandLine('allow', this.id, host)))))));
  }

  /** @param {import('./state.js').Box} box */
  #portsView({ published = [] }) {
    const visit = (/** @type {Event} */ event, /** @type {string} */ url) => {
      event.preventDefault();
      transport.openLink(url).catch(complain);
    };
    return published.length > 0 && section('Published ports', h('ul.rows', {}, published.map(({ port, url }) => h('li', { key: port },
      h('div.row', {}, h('span.verdict', {}, badge(`${port}`, 'accent')),
        h('span.name', {}, h('a.mono', { href: url, rel: 'noreferrer', onclick: (/** @type {Event} */ event) => visit(event, url) }, url))),
      button('Close', () => this.#perform('unpublish', { port }, `Closed port ${port}`).catch(complain), { look: 'small', name: `Close port ${port}` })))));
  }

  /** @param {import('./state.js').Box} box */
  #grantsView({ policy }) {
    const rows = Object.entries({ private: policy?.private, secret: policy?.secrets, request: policy?.requests })
      .flatMap(([kind, items = []]) => items.map((item) => h('li', {}, h('div.row', {}, h('span.verdict', {}, badge(kind)), h('span.name.mono', {}, visible(item))))));
    return rows.length > 0 && section('Grants', h('ul.rows', {}, rows));
  }

  /** @param {import('./state.js').Box} box */
  #hostsView({ hosts, hosts_truncated, status, network }) {
    const earlier = [h('code', {}, 'cubby audit'), '.'];
    const remark = status !== 'running' ? ['This sandbox is stopped. Its earlier connections are in ', ...earlier]
      : network === 'nat' ? 'Connections made with NAT are not recorded.'
        : hosts_truncated ? ['These are the latest. The rest are in ', ...earlier] : !hosts?.length && 'No connections yet.';
    return section('Connections', h('ul.rows', { 'aria-label': 'Hosts' }, [...hosts ?? []].sort((a, b) => a.age_ms - b.age_ms).map(hostView)),
      remark && h('p.footnote', {}, remark));
  }

  /** @param {import('./state.js').Box} box */
  view(box) {
    if (!box.policy) return loading();
    return [
      h('div.toolbar', {},
        h('span.name', {}, h('strong', {}, NETWORK_NAMES[box.network ?? 'none']), h('span.muted', {}, ` \u00b7 reaches ${reachOf(box.network, box.policy.hosts)}`)),
        button('Publish a port', () => this.#askToPublish(), { icon: 'link', look: 'small compact' }),
        button('Change', () => this.#askToChange(box), { look: 'small', name: 'Change the network' })),
      h('div.scrolling', {}, this.#portsView(box), this.#grantsView(box), this.#awaitingView(box), this.#hostsView(box)),
    ];
  }
}
