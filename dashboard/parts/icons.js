import { html } from '../libraries.js';

const PATHS = {
  overview: 'M3 12h4l3-8 4 16 3-8h4',
  routes: 'M3 12h5c4 0 3-6 7-6h6M8 12c4 0 3 6 7 6h6M18 3l3 3-3 3M18 15l3 3-3 3',
  protection: 'M12 3l8 3v6c0 4-3 7.5-8 9-5-1.5-8-5-8-9V6zM9 12l2 2 4-4',
  services: 'M4 4h16v6H4zM4 14h16v6H4zM8 7h.01M8 17h.01',
  live: 'M4 6h16M4 12h16M4 18h9M18 18h.01',
  consumers: 'M9 4a4 4 0 1 0 0 8 4 4 0 0 0 0-8M2 21c0-8 14-8 14 0M17 5c3 1 3 5 0 6M19 15c2 1 3 3 3 6',
  links: 'M9 15l6-6M11 6l1.5-1.5a5 5 0 0 1 7 7L18 13M13 18l-1.5 1.5a5 5 0 0 1-7-7L6 11',
  wall: 'M3 4h18v13H3zM8 21h8M7 13l3-3 3 2 4-4',
  add: 'M12 5v14M5 12h14',
  back: 'M19 12H5M11 6l-6 6 6 6',
  close: 'M6 6l12 12M18 6L6 18',
  copy: 'M9 9h11v11H9zM5 15H4V4h11v1',
  download: 'M12 4v11M7 10l5 5 5-5M4 20h16',
  edit: 'M4 20l1-5L16 4l4 4L9 19zM13 7l4 4',
  language: 'M12 3a9 9 0 1 0 0 18 9 9 0 0 0 0-18M3 12h18M12 3c-5 5-5 13 0 18 5-5 5-13 0-18',
  qr: 'M4 4h6v6H4zM14 4h6v6h-6zM4 14h6v6H4zM14 14h2v2h-2zM20 14v.01M14 20h.01M19 19h1v1h-1z',
  signOut: 'M10 4H4v16h6M10 12h11M17 8l4 4-4 4',
  upload: 'M12 15V4M7 9l5-5 5 5M4 20h16',
};

/** @typedef {keyof typeof PATHS} IconName */

/** @param {IconName} name */
export const icon = (name) =>
  html`<svg class="icon" viewBox="0 0 24 24" aria-hidden="true"><path d=${PATHS[name]} /></svg>`;
