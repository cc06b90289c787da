// The `computer` profile has fewer tools, with other names. This puts them in the shape of cubby's.
import { ToolError } from './transport.js';

/** @param {any[]} computers */
export function computersAsListing(computers) {
  return {
    sandboxes: computers.map((one) => ({
      sandbox_id: one.computer_id,
      status: ['running', 'started'].includes(one.state) ? 'running' : 'stopped',
      backend: one.backend,
      image: one.image ?? '',
      temporary: one.temporary,
      age_seconds: Math.max(0, (Date.now() - Date.parse(one.created_at)) / 1000) || 0,
    })),
  };
}

/** @type {Record<string, (args: any) => [string, object]>} */
export const COMPUTER_TOOLS = {
  sandbox_list: () => ['computer_list', {}],
  sandbox_create: (args) => ['computer_create', { computer_id: args.sandbox_id, temporary: args.temporary }],
  sandbox_restart: (args) => ['computer_restart', { computer_id: args.sandbox_id }],
  sandbox_destroy: (args) => ['computer_delete', { computer_id: args.sandbox_id }],
};

/** Its own tools cannot discard changes. @param {import('./transport.js').Caller} send @returns {import('./transport.js').Caller} */
export function throughComputers(send) {
  return async (name, /** @type {any} */ args) => {
    if (name === 'sandbox_page') return send(name, args);
    if (args.discard) return send('sandbox_page', { action: name === 'sandbox_reset' ? 'reset' : 'discard', sandbox_id: args.sandbox_id });
    const result = await send(...COMPUTER_TOOLS[name](args)).catch((error) => {
      throw error.message.startsWith('{') ? new ToolError('internal', JSON.parse(error.message).error) : error;
    });
    return result.computers ? computersAsListing(result.computers) : { sandbox_id: result.computer_id };
  };
}
