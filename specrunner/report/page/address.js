// The case and the filters stand after the `#` of the address, so that a link and the Back button restore them.

function addressOf(state) {
  const pairs = Object.entries(state).filter(([, value]) => value);
  return `${location.href.split("#")[0]}#${new URLSearchParams(pairs)}`;
}

const stateInAddress = () => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));

let lastAction;
let retry;

/** Notes a new state. A run of key presses, in the search box or the list, is one step back. */
function remember(state, action) {
  clearTimeout(retry);
  const address = addressOf(state);
  if (address === location.href) return;
  const continues = action !== "click" && action === lastAction;
  try {
    history[continues ? "replaceState" : "pushState"](null, "", address);
    lastAction = action;
  } catch {
    // Browsers limit how often the address changes, and a key that is held down gets there.
  }
  if (continues && address !== location.href) retry = setTimeout(remember, 1000, state, action);
}

function whenAddressChanges(restore) {
  addEventListener("popstate", () => {
    clearTimeout(retry);
    lastAction = undefined;
    restore(stateInAddress());
  });
  // Coming back from another page, a browser may have put old values into the fields.
  addEventListener("pageshow", () => restore(stateInAddress()));
  restore(stateInAddress());
}
