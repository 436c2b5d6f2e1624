"""Processes a case in Chromium. If DESK_SCREENSHOTS names a directory, saves a screenshot of each page there."""

import os
import shutil
import sys

from playwright.sync_api import expect, sync_playwright

DISABLED_FEATURES = ["gpu", "quic", "background-networking", "component-update", "sync"]


def main(url: str, audience: str) -> None:
    origin, token = url.split("?token=")
    expect.set_options(timeout=60_000)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch_persistent_context(
            "profile",
            executable_path=shutil.which("chromium"),
            args=["--no-first-run", *(f"--disable-{feature}" for feature in DISABLED_FEATURES)],
            chromium_sandbox=os.geteuid() != 0,
        )
        page = browser.new_page()
        page.set_default_timeout(60_000)

        def click_control(name: str, screenshot_name: str) -> None:
            if screenshot_directory := os.environ.get("DESK_SCREENSHOTS"):
                page.screenshot(path=f"{screenshot_directory}/{screenshot_name}.png", full_page=True)
            page.get_by_role("button", name=name).or_(page.get_by_role("link", name=name)).click()

        page.goto(origin)
        page.get_by_label("The token").fill(token)
        click_control("Sign in", "sign-in")
        click_control("New case", "empty")
        page.get_by_label("Ticket reference").fill("SUP-1042")
        page.get_by_label("What the customer wrote").fill("Sign-in is <b>broken</b>. The password is hunter2hunter2")
        click_control("Open the case", "new")
        expect(page.get_by_text("Sign-in is <b>broken</b>. The password is [redacted-password-")).to_be_visible()

        page.get_by_text("Add the customer's reply").click()
        page.get_by_label("Response: XML").set_input_files("response")
        page.get_by_label("metadata").set_input_files("idp.xml")
        page.get_by_label("Entity ID").fill(audience)
        click_control("Add the reply", "reply")
        expect(page.get_by_label("Customer summary")).to_contain_text("Words of the model.")
        click_control("Queue", "review")
        expect(page.get_by_role("row", name="SUP-1042")).to_contain_text("SAML-AUD-01")
        click_control("Case 1", "queue")
        page.get_by_label("Customer summary").fill("Please remove the trailing slash.")
        click_control("Approve and publish", "edited")
        expect(page.get_by_text("the webhook accepted it")).to_be_visible()
        click_control("Queue", "published")
        browser.close()


if __name__ == "__main__":
    main(*sys.argv[1:])
