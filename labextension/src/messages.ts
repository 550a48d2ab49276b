/**
 * What the kernel sends. The other half is llm_magic/notebook/comm.py.
 * Money and counts arrive as text that is ready to show: nothing is priced or added up here.
 */

export const TARGET = 'llm_magic.spend';

/** One phase or one model. */
export interface Group {
  name: string;
  calls: string;
  cost: string;
  /** The length of its bar, from 0 to 1. */
  share: number;
}

export interface Call {
  /** Seconds since 1970. */
  time: number;
  layer: string;
  model: string;
  tokens: string;
  cost: string;
  outcome: 'answered' | 'replayed' | 'failed';
  /** The id of the cell that made the call. */
  cell: string | null;
}

export interface Spend {
  target: typeof TARGET;
  paid: string;
  cap: string | null;
  /** How much of the budget is used, from 0 to 1. */
  used: number | null;
  /** A warning, when some calls have no price. */
  unpriced: string | null;
  phases: Group[];
  models: Group[];
  recent: Call[];
}
