// Runs inside a test's network namespace, and hands sockets made there to network.js.
import { exec } from 'node:child_process';
import dgram from 'node:dgram';
import net from 'node:net';

const dns = dgram.createSocket('udp4');
dns.on('message', (query, from) => process.send({ query: query.toString('hex'), from }));

process.on('disconnect', () => process.exit());
process.on('message', ({ id, ...request }) => {
  const report = (error) => process.send({ id, error: error.message });
  if (request.reply) {
    dns.send(Buffer.from(request.reply, 'hex'), request.to.port, request.to.address);
  } else if (request.dns) {
    dns.bind(53, request.dns, () => process.send({ id }));
  } else if (request.command) {
    exec(request.command, (error) => process.send({ id, error: error?.message }));
  } else if (request.listen) {
    const server = net.createServer().on('error', report);
    server.listen(request.listen, () => process.send({ id }, server, () => server.close()));
  } else {
    const socket = net.connect(request.connect, () => process.send({ id }, socket)).on('error', report).pause();
  }
});
