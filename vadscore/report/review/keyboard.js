// Keyboard shortcuts that yield to the focused control.

function isHandledByTarget(key, target) {
  if (target.matches("[type=search], [type=text]")) return true;
  if (target.matches("[type=time]") && "ap".includes(key)) return true; // AM and PM
  if (target.matches("[type=number], [type=time], [type=date], select")) return !/^[a-z]$/.test(key);
  if (key === " ") return target.matches("video, button, summary, [type=checkbox]");
  return key.length > 1 && target.matches("[type=range], video");
}

/** `actions` maps lower-case values of KeyboardEvent.key to functions. They apply while `isEnabled()`. */
function bindShortcuts(actions, isEnabled = () => true) {
  addEventListener("keydown", (event) => {
    const key = event.key.toLowerCase();
    const hasModifier = event.altKey || ((event.ctrlKey || event.metaKey) && (key !== "z" || event.shiftKey));
    if (hasModifier || !Object.hasOwn(actions, key) || !isEnabled()) return;
    if (document.querySelector("dialog[open]") || isHandledByTarget(key, event.target)) return;
    event.preventDefault();
    actions[key]();
  });
  // Space activates a focused button. A button that was clicked gives up the focus, so that Space then plays or pauses.
  addEventListener("click", (event) => event.detail > 0 && event.target.closest("button")?.blur(), { capture: true });
}
