import type { Cell } from '@jupyterlab/cells';
import type { NotebookPanel } from '@jupyterlab/notebook';

/** Insert a code cell, without running it, and make it the active one. */
export async function insertCell(panel: NotebookPanel, index: number, source: string): Promise<Cell | null> {
  panel.model?.sharedModel.insertCell(index, { cell_type: 'code', source, metadata: {} });
  return showCell(panel, index);
}

export async function showCell({ content }: NotebookPanel, index: number): Promise<Cell | null> {
  content.deselectAll();
  content.activeCellIndex = index;
  const cell = content.activeCell;
  // Scrolling is cancelled by any later scroll, which is no failure.
  await content.scrollToItem(index, 'auto').catch(() => undefined);
  return cell;
}

/** Call `listener` with each node that appears in the notebook, however it was rendered. */
export function onNodeAdded(panel: NotebookPanel, listener: (node: Node) => void): void {
  const observer = new MutationObserver((changes) => {
    for (const change of changes) change.addedNodes.forEach(listener);
  });
  observer.observe(panel.content.node, { childList: true, subtree: true });
  panel.disposed.connect(() => observer.disconnect());
}

export function sourceOf(cell: Cell): string {
  return cell.model.sharedModel.getSource();
}
