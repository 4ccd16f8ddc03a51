/**
 * Notes where the focus is. If that control is gone when the result is called, as the button of a deleted row is, its
 * card takes the focus, so that the keyboard goes on from there.
 */
export function rememberFocus() {
  const focused = document.activeElement;
  const card = focused?.closest('.card');
  return () => {
    if (focused?.isConnected || !card?.isConnected) return;
    /** @type {HTMLElement} */ (card).focus({ preventScroll: true });
  };
}
