// Real programs trust a sandbox's authority with no set-up.
import { FLAGS, HOST, SECRET, secretSite } from '../lib/intercept.js';
import { assert, test } from '../lib/world.js';
import { probe, wrap } from '../lib/wrap.js';

const URL = `https://${HOST}/`;
const JAVA = `echo 'class A { public static void main(String[] a) throws Exception {
  var c = new java.net.URL("${URL}").openConnection(); c.setRequestProperty("X-Key", System.getenv("TOKEN")); c.getInputStream().transferTo(System.out); } }' > /tmp/A.java; java /tmp/A.java`;
const CLIENTS = {
  curl: `curl -sS -H "X-Key: $TOKEN" ${URL}`,
  wget: `wget -qO- --header "X-Key: $TOKEN" ${URL}`,
  urllib: `python3 -c "import urllib.request as r; print(r.urlopen(r.Request('${URL}', headers={'X-Key': '$TOKEN'})).read())"`,
  requests: `python3 -c "from pip._vendor import requests; print(requests.get('${URL}', headers={'X-Key': '$TOKEN'}).text)"`,
  pip: `pip download -q --no-deps -d /tmp "https://me:$TOKEN@${HOST}/a-1-py3-none-any.whl" 2>&1 | grep -q 'is invalid' && echo welcome`,
  node: `node -e "fetch('${URL}', { headers: { 'X-Key': '$TOKEN' } }).then((r) => r.text()).then(console.log)"`,
  ruby: `ruby -rnet/http -e "puts Net::HTTP.get(URI('${URL}'), 'X-Key' => '$TOKEN')"`,
  go: `echo 'package main; import ("io"; "net/http"; "os"); func main() { r, e := http.Get("https://me:" + os.Getenv("TOKEN") + "@${HOST}/")
    if e != nil { panic(e) }; io.Copy(os.Stdout, r.Body) }' > a.go; go run a.go`,
  java: JAVA,
  keytool: 'keytool -list -cacerts -storepass changeit | grep -c cubby-sandbox | sed s/^1$/welcome/',
  chromium: `echo "<script>fetch('${URL}', { headers: { 'X-Key': '$TOKEN' } }).then((r) => r.text()).then((t) => document.write(t))</script>" > a.html
    chromium --headless --virtual-time-budget=60000 --dump-dom a.html 2>/dev/null | grep -v script`,
};

const greet = (request, response) => response.writeHead(200, { 'access-control-allow-origin': '*', 'access-control-allow-headers': '*' })
  .end(request.headers['x-key'] === SECRET || request.headers.authorization === `Basic ${btoa(`me:${SECRET}`)}` ? 'welcome' : 'no');

test('each usual client reaches an intercepted host with the secret, and says nothing on stderr', async (world) => {
  await secretSite(world, greet);
  const box = await (await world.mcp([...FLAGS, '--user', 'user', '--allow-host', HOST])).create();
  for (const [name, command] of Object.entries(CLIENTS)) {
    const { stdout, stderr } = await box.run(command);
    assert.deepEqual({ name, welcomed: stdout.includes('welcome'), stderr }, { name, welcomed: true, stderr: '' });
  }
});

test('Java does so under a read-only root too', async (world) => {
  await secretSite(world, greet);
  const server = await wrap(world, ['--secret', `TOKEN@${HOST}`], probe(world));
  assert.match(await server.run(`import subprocess\nsubprocess.getoutput(${JSON.stringify(JAVA)})`), /Picked up JAVA_TOOL_OPTIONS.*\nwelcome/);
});
