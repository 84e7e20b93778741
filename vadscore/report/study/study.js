// Each scroll container is preceded by a hint, which names the directions in which its content overflows.
function updateScrollHint(container) {
  const directions = [];
  if (container.scrollWidth > container.clientWidth + 1) directions.push(`sideways for more ${container.dataset.parts} →`);
  if (container.scrollHeight > container.clientHeight + 1) directions.push("down for more rows ↓");
  const hint = container.previousElementSibling;
  hint.textContent = `Scroll ${directions.join(", and ")}`;
  hint.hidden = directions.length === 0;
}

const observer = new ResizeObserver((entries) => entries.forEach((entry) => updateScrollHint(entry.target)));
for (const container of document.querySelectorAll(".scroll")) observer.observe(container);
