import type { INotebookTracker, NotebookPanel } from '@jupyterlab/notebook';
import { ReactWidget, UseSignal } from '@jupyterlab/ui-components';
import React from 'react';

import { showCell } from './cells';
import type { SpendFeed } from './feed';
import { promptIcon, spendIcon } from './icons';
import type { Call, Group, Spend } from './messages';

const NEARLY_SPENT = 0.8;

/** The status-bar item. */
export function spendStatus(feed: SpendFeed, onClick: () => void): ReactWidget {
  const draw = (spend: Spend) => (
    <button type="button" className="llm-magic-status" title="LLM spend in this kernel" onClick={onClick}>
      <promptIcon.react tag="span" width="14px" height="14px" />
      <span>
        {spend.paid}
        {spend.cap && ` of ${spend.cap}`}
      </span>
      <BudgetBar used={spend.used} />
    </button>
  );
  return ReactWidget.create(
    <UseSignal signal={feed.changed}>{() => feed.current && draw(feed.current)}</UseSignal>,
  );
}

/** The side panel. */
export function spendPanel(feed: SpendFeed, notebooks: INotebookTracker): ReactWidget {
  const widget = ReactWidget.create(
    <UseSignal signal={feed.changed}>
      {() => <Panel spend={feed.current} notebook={notebooks.currentWidget} />}
    </UseSignal>,
  );
  widget.id = 'llm-magic-spend';
  widget.title.icon = spendIcon;
  widget.title.caption = 'LLM Spend';
  widget.addClass('llm-magic-panel');
  return widget;
}

function Panel({ spend, notebook }: { spend?: Spend; notebook: NotebookPanel | null }) {
  return (
    <>
      <h2>
        LLM spend <span title={notebook?.context.path}>{notebook?.title.label}</span>
      </h2>
      {!notebook && <p className="llm-magic-hint">Open a notebook to see what its calls cost.</p>}
      {notebook && !spend && (
        <p className="llm-magic-hint">
          Run <code>%load_ext llm_magic</code> to see what this notebook's calls cost.
        </p>
      )}
      {notebook && spend && <Figures spend={spend} notebook={notebook} />}
    </>
  );
}

function Figures({ spend, notebook }: { spend: Spend; notebook: NotebookPanel }) {
  return (
    <>
      <div className="llm-magic-total">
        <div>
          <strong>{spend.paid}</strong> {spend.cap ? `paid of a ${spend.cap} budget` : 'paid, with no budget'}
        </div>
        <BudgetBar used={spend.used} />
        {spend.unpriced && <div className="llm-magic-unpriced">{spend.unpriced}</div>}
      </div>
      {spend.recent.length ? (
        <>
          <Groups title="Cost by phase" groups={spend.phases} />
          <Groups title="Cost by model" groups={spend.models} />
          <section aria-label="Recent calls">
            <h3>Recent calls</h3>
            {spend.recent.map((call, place) => (
              // biome-ignore lint/suspicious/noArrayIndexKey: a row holds no state, and keeps the focus this way
              <CallRow key={place} call={call} notebook={notebook} />
            ))}
          </section>
        </>
      ) : (
        <p className="llm-magic-hint">No calls yet in this kernel.</p>
      )}
    </>
  );
}

function Groups({ title, groups }: { title: string; groups: Group[] }) {
  return (
    <section aria-label={title}>
      <h3 title="Cost counts each cell's latest run, replayed or not. Paid counts every charge.">{title}</h3>
      {groups.map((group) => (
        <div className="llm-magic-row" key={group.name}>
          <span title={group.name}>{group.name}</span>
          <span>{group.cost}</span>
          <Bar share={group.share} />
          <small>{group.calls}</small>
        </div>
      ))}
    </section>
  );
}

function CallRow({ call, notebook }: { call: Call; notebook: NotebookPanel }) {
  // Looked up again on a click, since cells may have moved.
  const index = () => notebook.content.widgets.findIndex((cell) => cell.model.id === call.cell);
  const jump = () => index() >= 0 && showCell(notebook, index());
  const found = index() >= 0;
  return (
    <button
      type="button"
      className="llm-magic-row"
      title={`${call.model}\n${found ? 'Go to its cell' : 'Its cell is not in this notebook'}`}
      disabled={!found}
      onClick={jump}
    >
      <span>
        {call.layer} <small>{call.model}</small>
      </span>
      <span>{call.cost}</span>
      <small>
        {call.outcome !== 'answered' && <b className={`llm-magic-${call.outcome}`}>{call.outcome} · </b>}
        {call.tokens}
      </small>
      <small>{new Date(call.time * 1000).toLocaleTimeString([], { timeStyle: 'short' })}</small>
    </button>
  );
}

function BudgetBar({ used }: { used: number | null }) {
  if (used === null) return null;
  return <Bar share={used} level={used >= 1 ? 'spent' : used >= NEARLY_SPENT ? 'nearly' : undefined} />;
}

function Bar({ share, level }: { share: number; level?: 'nearly' | 'spent' }) {
  return (
    <span className="llm-magic-meter" data-level={level}>
      <span style={{ width: `${share * 100}%` }} />
    </span>
  );
}
