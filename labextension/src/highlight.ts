import { StreamLanguage } from '@codemirror/language';
import { Compartment, EditorState, type Extension, Prec, type Range } from '@codemirror/state';
import { Decoration, type DecorationSet, EditorView } from '@codemirror/view';

const MAGIC = /^\s*%%llm(?=\s|$)/;
const HEAD_LENGTH = 100;
const NO_STYLE: Extension = [];
const WORD = /(?:"[^"]*"?)+|(?:'[^']*'?)+|[^\s=]+/g;
const FENCE = /^\s*(`{3,}|~{3,})/;

/**
 * Close to the rule that the kernel fills fields by, short of parsing Python. The first two alternatives
 * consume what stays literal: doubled braces, and the arguments of LaTeX commands, powers and indices.
 */
const BRACES =
  /\{\{.*?\}\}|(?:\\[a-zA-Z]+_?|\^|\b[a-zA-Z]_)(?:[_^]?\{[^{}]*\})+|(\{[\p{L}_`](?:[^{}]|\{[^{}]*\})*\})/gu;
const CSS_RULE = /^\{[\w-]+: /;

const prose = StreamLanguage.define({
  name: 'prose',
  token(stream) {
    stream.skipToEnd();
    return null;
  },
});

const promptStyle = [
  Prec.highest(prose),
  EditorView.lineWrapping,
  EditorView.decorations.compute(['doc'], marks),
];

/** Show a `%%llm` cell as wrapped prose, with its flags and fields marked. Other cells are left alone. */
export function promptHighlighting(source: string): Extension {
  const compartment = new Compartment();
  const styleFor = (text: string) => (MAGIC.test(text) ? promptStyle : NO_STYLE);
  return [
    compartment.of(styleFor(source)),
    EditorState.transactionExtender.of(({ startState, newDoc }) => {
      const style = styleFor(newDoc.sliceString(0, HEAD_LENGTH));
      return style === compartment.get(startState) ? null : { effects: compartment.reconfigure(style) };
    }),
  ];
}

function marks({ doc }: EditorState): DecorationSet {
  const found: Range<Decoration>[] = [];
  const mark = (kind: string, from: number, text: string) =>
    found.push(Decoration.mark({ class: `llm-magic-${kind}` }).range(from, from + text.length));

  const head = doc.lineAt(Math.max(0, doc.sliceString(0, HEAD_LENGTH).indexOf('%%llm')));
  const words = [...head.text.matchAll(WORD)];
  for (const { 0: word, index } of words) {
    if (word === '%%llm') mark('magic', head.from + index, word);
    else if (/^--?[a-zA-Z]/.test(word)) mark('flag', head.from + index, word);
    else if (/^["']/.test(word)) mark('quoted', head.from + index, word);
  }
  if (words.some(([word]) => word === '--raw')) return Decoration.set(found);

  let fence: string | undefined;
  for (let number = head.number + 1; number <= doc.lines; number++) {
    const line = doc.line(number);
    const marker = FENCE.exec(line.text)?.[1];
    if (marker && !fence) fence = marker;
    else if (fence && marker?.startsWith(fence)) fence = undefined;
    for (const { 1: field, index } of line.text.matchAll(BRACES)) {
      if (field && !CSS_RULE.test(field) && (!fence || field === line.text.trim())) {
        mark('field', line.from + index, field);
      }
    }
  }
  return Decoration.set(found);
}
