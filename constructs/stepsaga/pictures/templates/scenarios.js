function showScenario() {
  const [, ending, violation, callStates, sections] = fromPool(data.scenarios[$("#scenario").value]);
  $("#verdict").replaceChildren(element("p", "", ending));
  if (violation.length) {
    const [message, meaning, reproduce] = violation;
    const parts = [element("b", "", message), element("p", "", meaning), element("pre", "", reproduce)];
    $("#verdict").append(element("div", "violation", ...parts));
  }
  const byCall = new Map(callStates.map(([call, ...mark]) => [call, mark]));
  for (const box of document.querySelectorAll(".box[data-step]")) {
    const [state, text] = byCall.get(`${box.dataset.step} ${box.dataset.role}`) ?? ["not run", data.notRun];
    box.dataset.state = state;
    const mark = box.querySelector(".mark");
    mark.textContent = text;
    // The graph is laid out once for all scenarios, so a long state must be squeezed into its box.
    const room = box.querySelector("rect").width.baseVal.value - 12;
    mark.removeAttribute("textLength");
    if (text.length * 6.7 > room) mark.setAttribute("textLength", room);
  }
  showTimeline(sections);
}

$("main").addEventListener("click", (event) => {
  const numbers = event.target.dataset.scenarios?.split(" ");
  if (!numbers) return;
  const nameOf = (number) => fromPool(data.pool[data.scenarios[number]][0]);
  $("#scenario").replaceChildren();
  for (const number of numbers) $("#scenario").append(new Option(nameOf(number), number));
  $("dialog").showModal();
  showScenario();
});
$("#scenario").addEventListener("change", showScenario);
