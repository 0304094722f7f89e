// What the pages' scripts know of the service.

const { root } = document.documentElement.dataset;

export const jobPage = (id) => `${root}/ui/jobs/${encodeURIComponent(id)}`;
