import type { INotebookTracker, NotebookPanel } from '@jupyterlab/notebook';
import { type Kernel, KernelMessage } from '@jupyterlab/services';
import { Signal } from '@lumino/signaling';

import { type Spend, TARGET } from './messages';

/**
 * The latest figures from each notebook's kernel.
 *
 * The kernel broadcasts them unasked, so they arrive while a cell runs, in every browser tab, and whichever
 * side started first. We ask only on connecting, for what was sent while we were away.
 */
export class SpendFeed {
  readonly changed = new Signal<this, void>(this);
  private readonly latest = new WeakMap<NotebookPanel, Spend>();

  constructor(private readonly notebooks: INotebookTracker) {
    notebooks.widgetAdded.connect((_, panel) => this.follow(panel));
    notebooks.currentChanged.connect(() => this.changed.emit());
  }

  /** The active notebook's figures, or none while its kernel has not loaded llm_magic. */
  get current(): Spend | undefined {
    const panel = this.notebooks.currentWidget;
    return panel ? this.latest.get(panel) : undefined;
  }

  private follow(panel: NotebookPanel): void {
    const session = panel.sessionContext;
    const forget = () => {
      this.latest.delete(panel);
      this.changed.emit();
    };
    const ask = () => {
      const kernel = session.session?.kernel;
      // The request fails if the kernel goes away first, and then there is nothing to show.
      if (kernel?.connectionStatus === 'connected') askAgain(kernel).catch(() => undefined);
    };
    session.iopubMessage.connect((_, message) => {
      if (KernelMessage.isCommMsgMsg(message) && message.content.data?.target === TARGET) {
        this.latest.set(panel, message.content.data as unknown as Spend);
        this.changed.emit();
      }
    });
    session.statusChanged.connect((_, status) => {
      if (['restarting', 'autorestarting', 'dead'].includes(status)) forget();
    });
    session.kernelChanged.connect(() => {
      forget();
      ask();
    });
    session.connectionStatusChanged.connect(ask);
    ask();
  }
}

/** Look before sending: a kernel logs an error for a message to a comm that it does not have. */
async function askAgain(kernel: Kernel.IKernelConnection): Promise<void> {
  const { content } = await kernel.requestCommInfo({ target_name: TARGET });
  if (content.status !== 'ok') return;
  for (const id of Object.keys(content.comms)) {
    kernel.sendShellMessage(
      KernelMessage.createMessage<KernelMessage.ICommMsgMsg<'shell'>>({
        msgType: 'comm_msg',
        channel: 'shell',
        session: kernel.clientId,
        content: { comm_id: id, data: {} },
      }),
    );
  }
}
