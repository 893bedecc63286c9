// Markdown within a paragraph: code, emphasis and links. All else, HTML included, stays text.

import { element } from "./dom.js";

const MOST_OPEN_MARKS = 8; // bounds the depth of the result, and the search for a partner

// No repeat can run past the next start of its own kind, or it is bounded: the cost is linear.
const TOKEN = new RegExp(
  [
    /\\(?<escaped>[*_`~|#])/,
    /(?<!`)(?<ticks>`{1,8})(?!`)(?<code>[^]+?)(?<!`)\k<ticks>(?!`)/,
    /!?\[(?<label>[^[\]]*)\]\((?<target>(?:[^\s()]|\([^\s()]*\)){1,2000})(?: "[^"\n]{0,200}")?\)/,
    /(?<bare>https?:\/\/(?:[^\s<>()"`*]|\([^\s()]*\)){0,2000}(?:[\p{L}\p{N}/=#]|\([^\s()]+\)))/u,
    /(?<marks>\*+|_+|~~+)/,
  ].map((part) => part.source).join("|"),
  "gu",
);

// Null unless the address is http or https. An image becomes a link too, and is never fetched.
function link(address, children) {
  let url;
  try {
    url = new URL(address);
  } catch {
    return null;
  }
  if (url.protocol !== "http:" && url.protocol !== "https:") return null;
  const properties = { href: url.href, title: url.href, target: "_blank", rel: "noopener noreferrer" };
  return element("a", properties, ...children);
}

// Whether a run of marks may open and close emphasis. Those in snake_case and 2*3 do neither.
function sides(text, start, end) {
  const before = text[start - 1] ?? " ";
  const after = text[end] ?? " ";
  const word = text[start] === "_" ? /[\p{L}\p{N}]/u : /[A-Za-z0-9]/;
  return { opens: /\S/.test(after) && !word.test(before), closes: /\S/.test(before) && !word.test(after) };
}

// Wraps what follows the nearest open runs of this mark. Returns the marks that are left over.
function closeEmphasis(marks, open) {
  while (marks) {
    const index = open.findLastIndex((opener) => opener.data[0] === marks[0]);
    if (index < 0) break;
    const opener = open[index];
    const used = Math.min(2, opener.length, marks.length);
    const wrapper = element(marks[0] === "~" ? "del" : used === 2 ? "strong" : "em");
    while (opener.nextSibling) wrapper.append(opener.nextSibling);
    opener.after(wrapper);
    opener.deleteData(0, used);
    open.length = opener.length ? index + 1 : index;
    marks = marks.slice(used);
  }
  return marks;
}

export function renderInline(text, insideLink = false) {
  const result = document.createDocumentFragment();
  const open = []; // text nodes of marks that wait for a partner
  let done = 0;
  for (const match of text.matchAll(TOKEN)) {
    const { escaped, code, label, target, bare, marks } = match.groups;
    result.append(text.slice(done, match.index));
    done = match.index + match[0].length;
    if (marks) {
      const { opens, closes } = sides(text, match.index, done);
      const rest = document.createTextNode(closes ? closeEmphasis(marks, open) : marks);
      result.append(rest);
      if (opens && rest.length && marks.length <= 3 && open.length < MOST_OPEN_MARKS) open.push(rest);
    } else if (code) {
      result.append(element("code", {}, code));
    } else if (target) {
      result.append(link(target, [renderInline(label || target, true)]) ?? match[0]);
    } else if (bare && !insideLink) {
      result.append(link(bare, [bare]) ?? bare);
    } else {
      result.append(escaped ?? match[0]);
    }
  }
  result.append(text.slice(done));
  result.normalize();
  return result;
}
