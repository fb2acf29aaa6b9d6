// A link in a notification lacks the secret path of a login by link, so it leads to the login page. This script sends
// someone who is logged in on to the page that they wanted. The path is kept in local storage, which, unlike a cookie,
// no server on another port can read.

const inside = localStorage.getItem("inside");
const wanted = document.querySelector("[name=next]").value;

if (inside && wanted.startsWith("/")) {
  fetch(`${inside}/pulse`, { redirect: "manual" }).then((response) => response.ok && location.replace(inside + wanted));
}
