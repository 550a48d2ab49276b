import { LabIcon } from '@jupyterlab/ui-components';

/** The class jp-icon3 makes the theme colour it like JupyterLab's own icons. */
function icon(name: string, path: string): LabIcon {
  const shape = `<path class="jp-icon3" fill="#616161" fill-rule="evenodd" d="${path}"/>`;
  const svgstr = `<svg xmlns="http://www.w3.org/2000/svg" width="16" viewBox="0 0 24 24">${shape}</svg>`;
  return new LabIcon({ name: `llm-magic:${name}`, svgstr });
}

const SMALL_SPARK = 'M18.5 1l1.3 3.2L23 5.5l-3.2 1.3-1.3 3.2-1.3-3.2L14 5.5l3.2-1.3z';

export const promptIcon = icon(
  'prompt',
  `M10 5l2.5 6L19 13.5 12.5 16 10 22l-2.5-6L1 13.5 7.5 11z${SMALL_SPARK}`,
);
export const freshIcon = icon('fresh', `M4 6l13 8-13 8z${SMALL_SPARK}`);
export const pickerIcon = icon(
  'picker',
  'M3 6h10V3.5h3V6h5v2h-5v2.5h-3V8H3zM3 16h5v-2.5h3V16h10v2H11v2.5H8V18H3z',
);
export const spendIcon = icon('spend', `M3 15h4v7H3zM9.5 8h4v14h-4zM16 12h4v10h-4z${SMALL_SPARK}`);
