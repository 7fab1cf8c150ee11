function love.conf(settings)
  settings.version = "11.4"
  settings.window.title = "Moths"
  settings.window.width, settings.window.height = 768, 512
  settings.modules.audio, settings.modules.sound = false, false
end
