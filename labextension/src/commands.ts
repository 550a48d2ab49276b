import type { JupyterFrontEnd } from '@jupyterlab/application';
import { CodeCell } from '@jupyterlab/cells';
import type { INotebookTracker, NotebookPanel } from '@jupyterlab/notebook';

import { insertCell, showCell, sourceOf } from './cells';
import type { SpendFeed } from './feed';
import { freshIcon, pickerIcon, promptIcon } from './icons';

export const COMMANDS = {
  insertCell: 'llm-magic:insert-cell',
  runFresh: 'llm-magic:run-fresh',
  openPicker: 'llm-magic:open-picker',
  showSpend: 'llm-magic:show-spend',
};

const LOAD = '%load_ext llm_magic';
const LOADS = /^\s*%(re)?load_ext\s+llm_magic\b/m;
const PICKER = '%llm picker';

export function addNotebookCommands(
  app: JupyterFrontEnd,
  notebooks: INotebookTracker,
  feed: SpendFeed,
): void {
  const add = (id: string, label: string, icon: typeof promptIcon, act: (panel: NotebookPanel) => unknown) =>
    app.commands.addCommand(id, {
      label,
      caption: label,
      icon: (args) => (args.isPalette ? undefined : icon),
      isEnabled: () => notebooks.currentWidget !== null,
      execute: () => notebooks.currentWidget && act(notebooks.currentWidget),
    });

  /** Make the magics work now, and when the notebook is next run from the top. */
  const load = (panel: NotebookPanel) => {
    if (feed.current) return;
    const { content, model, sessionContext } = panel;
    if (!content.widgets.some((cell) => LOADS.test(sourceOf(cell)))) {
      const active = content.activeCellIndex;
      model?.sharedModel.insertCell(0, { cell_type: 'code', source: LOAD, metadata: {} });
      content.activeCellIndex = active + 1;
    }
    sessionContext.session?.kernel?.requestExecute({ code: LOAD, silent: true, stop_on_error: false });
  };

  add(COMMANDS.insertCell, 'Insert an %%llm Cell Below', promptIcon, async (panel) => {
    load(panel);
    const cell = await insertCell(panel, panel.content.activeCellIndex + 1, '%%llm\n');
    await cell?.ready;
    panel.content.mode = 'edit';
    cell?.editor?.focus();
    cell?.editor?.setCursorPosition({ line: 1, column: 0 });
  });

  add(COMMANDS.runFresh, 'Run Cell Fresh, Without Replaying Answers', freshIcon, async (panel) => {
    const cell = panel.content.activeCell;
    // The flag travels beside the code, so that the cell's text and metadata stay as they are.
    if (cell instanceof CodeCell)
      await CodeCell.execute(cell, panel.sessionContext, { llm_magic_fresh: true });
  });

  add(COMMANDS.openPicker, 'Open the Model Picker', pickerIcon, async (panel) => {
    load(panel);
    const index = panel.content.widgets.findIndex(
      (cell) => cell instanceof CodeCell && sourceOf(cell).trim() === PICKER,
    );
    const cell = await (index >= 0
      ? showCell(panel, index)
      : insertCell(panel, panel.content.activeCellIndex + 1, PICKER));
    if (cell instanceof CodeCell) await CodeCell.execute(cell, panel.sessionContext);
  });
}
