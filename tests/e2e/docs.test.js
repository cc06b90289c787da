// The manual's links, and the pages that the source names, lead somewhere.
import fs from 'node:fs';
import path from 'node:path';
import { test } from 'node:test';
import { ROOT, assert } from '../lib/world.js';

const read = (file) => fs.readFileSync(path.join(ROOT, file), 'utf8');
const exists = (file) => fs.existsSync(path.join(ROOT, file));
const prose = (page) => read(page).replace(/^```[^]*?^```/gm, '');
const matches = (text, pattern) => [...text.matchAll(pattern)].map((match) => match[1]);

function filesIn(folder) {
  return fs.readdirSync(path.join(ROOT, folder), { withFileTypes: true })
    .flatMap((entry) => (entry.isDirectory() ? filesIn(`${folder}/${entry.name}`) : `${folder}/${entry.name}`));
}

/** As GitHub makes them from headings. */
const anchors = (page) => matches(prose(page), /^#+ (.*)/gm)
  .map((heading) => heading.toLowerCase().replace(/[^\w -]/g, '').replaceAll(' ', '-'));

function leadsSomewhere(page, link) {
  const [file, anchor] = link.split('#');
  const target = file ? path.join(path.dirname(page), file) : page;
  return exists(target) && (!anchor || anchors(target).includes(anchor));
}

test('every relative link leads to a file, and its anchor to a heading', () => {
  const pages = ['README.md', 'SECURITY.md', 'CHANGELOG.md', ...filesIn('docs').filter((file) => file.endsWith('.md'))];
  const links = pages.flatMap((page) => matches(prose(page), /\]\((?!https?:)([^)]+)\)/g).map((link) => [page, link]));
  assert.ok(links.length > 0);
  assert.deepEqual(links.filter(([page, link]) => !leadsSomewhere(page, link)), []);

  assert.ok(!leadsSomewhere('docs/reference/mcp.md', 'missing.md'));
  assert.ok(!leadsSomewhere('docs/reference/mcp.md', 'http.md#missing'));
});

test('every page that the source or the packaging names exists', () => {
  const named = ['src', 'packaging'].flatMap(filesIn)
    .flatMap((file) => matches(read(file), /\b(docs\/[\w/-]+\.md)/g).map((page) => [file, page]));
  assert.ok(named.length > 0);
  assert.deepEqual(named.filter(([, page]) => !exists(page)), []);
});

test('troubleshooting quotes messages that cubby has', () => {
  const source = filesIn('src').map(read).join('').replace(/"\s*\n\s*"/g, '');
  const quoted = matches(read('docs/troubleshooting.md'), /^### (.*)/gm);
  assert.ok(quoted.length > 0);
  assert.deepEqual(quoted.filter((message) => !source.includes(message.replace(/ ?\.\.\. ?/, ''))), []);
});
