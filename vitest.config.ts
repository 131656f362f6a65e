import { defineConfig } from 'vitest/config'

export default defineConfig({
  test: {
    include: ['{packages,examples}/*/{src,test}/**/*.test.ts', '{bench,scripts}/**/*.test.ts'],
    testTimeout: 30_000,
    hookTimeout: 180_000,
  },
})
