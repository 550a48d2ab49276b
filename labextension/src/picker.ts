/** Two things that the picker cannot do from the kernel. */

import { CodeCell } from '@jupyterlab/cells';
import type { NotebookPanel } from '@jupyterlab/notebook';

import { onNodeAdded } from './cells';

const KEY_BOX = '.llm-magic-key input';

/**
 * Empty the picker's key box as soon as ipywidgets has sent its value.
 * The kernel empties it too, but a busy kernel cannot, and a save in between would store the key.
 */
export function guardKeyBoxes(): void {
  // The picker shows its key box only under this class.
  document.body.classList.add('llm-magic-guards-keys');
  // Listening on the document puts this after the widget's own listener.
  document.addEventListener('change', ({ target }) => {
    if (target instanceof HTMLInputElement && target.matches(KEY_BOX) && target.value) {
      target.value = '';
      target.dispatchEvent(new Event('change', { bubbles: true }));
    }
  });
}

/** Where ipywidgets reports that a saved picker's kernel is gone, show the picker's text instead. */
export function showTextOfDeadPickers(panel: NotebookPanel): void {
  onNodeAdded(panel, (node) => {
    if (!(node instanceof Text && node.data.startsWith('Error displaying widget'))) return;
    const cell = panel.content.widgets.find((each) => each.node.contains(node));
    if (!(cell instanceof CodeCell)) return;
    const output = cell.model.outputs.get(
      cell.outputArea.widgets.findIndex((each) => each.node.contains(node)),
    );
    if (!output?.metadata.llm_magic_picker) return;
    const text = document.createElement('pre');
    text.className = 'llm-magic-picker-text';
    text.textContent = String(output.data['text/plain']);
    node.replaceWith(text);
  });
}
