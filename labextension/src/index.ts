import { ILayoutRestorer, type JupyterFrontEnd, type JupyterFrontEndPlugin } from '@jupyterlab/application';
import { ICommandPalette } from '@jupyterlab/apputils';
import { EditorExtensionRegistry, IEditorExtensionRegistry } from '@jupyterlab/codemirror';
import { INotebookTracker } from '@jupyterlab/notebook';
import { IStatusBar } from '@jupyterlab/statusbar';

import { addCodeButtons } from './codeblocks';
import { addNotebookCommands, COMMANDS } from './commands';
import { SpendFeed } from './feed';
import { promptHighlighting } from './highlight';
import { guardKeyBoxes, showTextOfDeadPickers } from './picker';
import { spendPanel, spendStatus } from './spend';

function activate(
  app: JupyterFrontEnd,
  notebooks: INotebookTracker,
  editors: IEditorExtensionRegistry,
  palette: ICommandPalette | null,
  statusBar: IStatusBar | null,
  restorer: ILayoutRestorer | null,
): void {
  const feed = new SpendFeed(notebooks);

  const panel = spendPanel(feed, notebooks);
  const showPanel = () => app.shell.activateById(panel.id);
  app.shell.add(panel, 'right', { rank: 500 });
  restorer?.add(panel, panel.id);
  statusBar?.registerStatusItem('llm-magic:spend', {
    item: spendStatus(feed, showPanel),
    align: 'right',
    rank: 10,
    isActive: () => feed.current !== undefined,
    activeStateChanged: feed.changed,
  });

  addNotebookCommands(app, notebooks, feed);
  app.commands.addCommand(COMMANDS.showSpend, { label: 'Show LLM Spend', execute: showPanel });
  for (const command of Object.values(COMMANDS)) {
    palette?.addItem({ command, category: 'LLM Magic', args: { isPalette: true } });
  }

  guardKeyBoxes();
  // The tracker opens no notebook until every plugin has started, so none is missed.
  notebooks.widgetAdded.connect((_, notebook) => {
    addCodeButtons(notebook);
    showTextOfDeadPickers(notebook);
  });

  editors.addExtension({
    name: 'llm-magic:prompts',
    factory: ({ inline, model }) =>
      inline
        ? EditorExtensionRegistry.createImmutableExtension(promptHighlighting(model.sharedModel.getSource()))
        : null,
  });
}

const plugin: JupyterFrontEndPlugin<void> = {
  id: 'llm-magic:plugin',
  description: 'Spend, highlighting and commands for %%llm cells.',
  autoStart: true,
  requires: [INotebookTracker, IEditorExtensionRegistry],
  optional: [ICommandPalette, IStatusBar, ILayoutRestorer],
  activate,
};

export default plugin;
