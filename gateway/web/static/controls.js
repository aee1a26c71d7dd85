// Small conveniences that a template asks for with an attribute.

document.addEventListener("change", ({ target }) => {
  if (target.matches("form[data-auto] select")) target.form.requestSubmit();
});

document.addEventListener("click", ({ target }) => {
  const button = target.closest("[data-expand]");
  if (!button) return;
  const sections = [...document.querySelectorAll(button.dataset.expand)];
  const open = sections.some((section) => !section.open);
  for (const section of sections) section.open = open;
});
