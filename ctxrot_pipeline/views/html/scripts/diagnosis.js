// What a model made of a session, on that session's page.
function episodeItem(key, episode, number) {
  return html(
    "details",
    { class: "finding trouble", open: number === 0 },
    html("summary", {}, html("b", {}, episode.title), `, ${episode.steps} `, html("span", { class: "badge" }, "found by a model")),
    html("p", {}, [episode.cause, episode.context].filter(Boolean).join(" "), " ", stepLink(key, episode.first, `Go to step ${whole(episode.first)}`)),
    episode.quote && html("pre", {}, episode.quote),
    episode.change && html("p", {}, html("b", {}, "The model advises: "), episode.change),
  );
}

function diagnosisOf(key, diagnosis) {
  return diagnosis && [
    html("h2", {}, "A model's diagnosis"),
    html("p", {}, html("b", { class: "name" }, diagnosis.model), ` read this session, and can be wrong. ${diagnosis.says}`),
    diagnosis.episodes.map((episode, number) => episodeItem(key, episode, number)),
    diagnosis.doubts.length && html("p", { class: "muted" }, diagnosis.doubts.join(" ")),
    diagnosis.report && html("details", {}, html("summary", {}, "The whole report"), html("pre", {}, diagnosis.report)),
  ];
}
