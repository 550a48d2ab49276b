import { Clipboard } from '@jupyterlab/apputils';
import type { NotebookPanel } from '@jupyterlab/notebook';
import { addBelowIcon, checkIcon, copyIcon, type LabIcon } from '@jupyterlab/ui-components';

import { insertCell, onNodeAdded } from './cells';

const TOOLS = 'llm-magic-code-tools';
const BLOCK_WITHOUT_TOOLS = `.llm-magic pre.llm-magic-code:not(.${TOOLS} + pre)`;

/**
 * Give each code block in an answer a Copy and an Insert button.
 * They go into the page and never into the output, so they also work in reopened and untrusted notebooks.
 */
export function addCodeButtons(panel: NotebookPanel): void {
  onNodeAdded(panel, (node) => {
    if (!(node instanceof Element)) return;
    for (const block of node.querySelectorAll<HTMLElement>(BLOCK_WITHOUT_TOOLS)) {
      block.before(tools(panel, block));
    }
  });
}

function tools(panel: NotebookPanel, block: HTMLElement): HTMLElement {
  // biome-ignore lint/performance/useDomNodeTextContent: leaves out what a crafted notebook hides in the block
  const code = () => block.innerText.replace(/\n$/, '');
  const bar = document.createElement('div');
  bar.className = TOOLS;
  bar.append(
    button('Copy the code', copyIcon, () => Clipboard.copyToSystem(code())),
    button('Insert the code as a new cell', addBelowIcon, () => {
      const index = panel.content.widgets.findIndex((cell) => cell.node.contains(block));
      void insertCell(panel, index + 1, code());
    }),
  );
  return bar;
}

function button(label: string, icon: LabIcon, act: () => void): HTMLButtonElement {
  const node = document.createElement('button');
  const show = (shown: LabIcon) => node.replaceChildren(shown.element({ width: '14px', height: '14px' }));
  node.type = 'button';
  node.title = label;
  node.ariaLabel = label;
  node.onclick = () => {
    act();
    show(checkIcon);
    setTimeout(() => show(icon), 1000);
  };
  show(icon);
  return node;
}
