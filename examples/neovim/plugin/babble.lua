vim.api.nvim_create_user_command("Babble", function()
  require("babble").run()
end, { desc = "Learn to write like this buffer, and go on from the cursor's line" })
