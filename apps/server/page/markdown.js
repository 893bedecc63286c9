// Markdown's blocks as DOM nodes. Any prefix of a reply renders, so it serves while streaming.

import { copyButton, element } from "./dom.js";
import { renderInline } from "./inline.js";

const MOST_DEPTH = 12; // quotes and lists below this are plain paragraphs

const FENCE = /^( *)(`{3,}(?!.*`)|~{3,})(.*)/;
const HEADING = /^ {0,3}(#{1,6}) +(\S.*)/;
const RULE = /^ {0,3}([-*_])(?: *\1){2,} *$/;
const QUOTE = /^ {0,3}> ?/;
const ITEM = /^( *)(?:[-*+]|(\d{1,9})[.)]) +/;
const COLUMN = /^:?-+:?$/;

const isBlank = (line) => line.trim() === "";
const indentOf = (line) => line.search(/[^ ]|$/);
const outdent = (line, most) => line.slice(Math.min(most, indentOf(line)));

function endOfRun(lines, start, belongs) {
  let end = start;
  while (end < lines.length && belongs(lines[end], end)) end++;
  return end;
}

// Each reader takes the lines from `start`, and gives a node and the line after it, or nothing.

function readCode(lines, start) {
  const [, indent, fence, language] = lines[start].match(FENCE) ?? [];
  if (!fence) return null;
  const closing = new RegExp(`^\\s*${fence[0]}{${fence.length},}\\s*$`);
  const end = endOfRun(lines, start + 1, (line) => !closing.test(line));
  const text = lines.slice(start + 1, end).map((line) => outdent(line, indent.length)).join("\n");
  const caption = element("figcaption", {}, element("span", {}, language.trim()), copyButton("Copy the code", () => text));
  return [element("figure", {}, caption, element("pre", { tabIndex: 0 }, element("code", {}, text))), end + 1];
}

function readHeading(lines, start) {
  const [, marks, text] = lines[start].match(HEADING) ?? [];
  // The page's own headings come first.
  return marks && [element(`h${Math.min(marks.length + 2, 6)}`, {}, renderInline(text)), start + 1];
}

function readRule(lines, start) {
  return RULE.test(lines[start]) && [element("hr"), start + 1];
}

function readQuote(lines, start, depth) {
  const end = endOfRun(lines, start, (line) => QUOTE.test(line));
  if (end === start) return null;
  const inner = lines.slice(start, end).map((line) => line.replace(QUOTE, ""));
  return [element("blockquote", {}, ...renderBlocks(inner, depth + 1)), end];
}

function readList(lines, start, depth) {
  const first = lines[start].match(ITEM);
  if (!first) return null;
  const list = element(first[2] ? "ol" : "ul");
  let next = start;
  for (let item = first; item && !item[2] === !first[2]; item = lines[next]?.match(ITEM)) {
    // Models often indent an item's lines by less than its marker.
    const end = endOfRun(lines, next + 1, (line) => isBlank(line) || indentOf(line) >= item[1].length + 2);
    const rest = lines.slice(next + 1, end).map((line) => outdent(line, item[0].length));
    const blocks = renderBlocks([lines[next].slice(item[0].length), ...rest], depth + 1);
    list.append(element("li", item[2] ? { value: Number(item[2]) } : {}, ...blocks));
    next = end;
  }
  return [list, next];
}

function cellsOf(line) {
  return line.trim().replace(/^\||(?<!\\)\|$/g, "").split(/(?<!\\)\|/).map((cell) => cell.trim());
}

function startsTable(lines, start) {
  const below = lines[start + 1] ?? "";
  return lines[start].includes("|") && below.includes("|") && cellsOf(below).every((cell) => COLUMN.test(cell));
}

function readTable(lines, start) {
  if (!startsTable(lines, start)) return null;
  const alignments = cellsOf(lines[start + 1]).map((cell) => {
    if (!cell.endsWith(":")) return "";
    return cell.startsWith(":") ? "centre" : "right";
  });
  const row = (tag, line) => {
    const cell = (text, column) => element(tag, { className: alignments[column] ?? "" }, renderInline(text));
    return element("tr", {}, ...cellsOf(line).map(cell));
  };
  const end = endOfRun(lines, start + 2, (line) => line.includes("|"));
  const body = lines.slice(start + 2, end).map((line) => row("td", line));
  return [element("table", { tabIndex: 0 }, row("th", lines[start]), ...body), end];
}

function readParagraph(lines, start) {
  const goesOn = (line, index) =>
    !isBlank(line) && ![FENCE, HEADING, RULE, QUOTE, ITEM].some((mark) => mark.test(line)) && !startsTable(lines, index);
  const end = endOfRun(lines, start + 1, goesOn);
  return [element("p", {}, renderInline(lines.slice(start, end).join("\n"))), end];
}

const READERS = [readCode, readHeading, readRule, readQuote, readList, readTable, readParagraph];

function renderBlocks(lines, depth) {
  const blocks = [];
  for (let next = endOfRun(lines, 0, isBlank); next < lines.length; next = endOfRun(lines, next, isBlank)) {
    for (const read of depth < MOST_DEPTH ? READERS : [readParagraph]) {
      const found = read(lines, next, depth);
      if (!found) continue;
      blocks.push(found[0]);
      next = found[1];
      break;
    }
  }
  return blocks;
}

export function renderMarkdown(text) {
  return renderBlocks(text.split(/\r\n?|[\n\u2028\u2029]/), 0);
}
